"""Figures from outside the project, on real text."""

import lzma
import tomllib

import numpy as np
import polars as pl
import pytest
from llama_models.llama3.tokenizer import Tokenizer as Llama3
from llama_models.llama4.tokenizer import Tokenizer as Llama4
from samples import AWKWARD, values

import mutant_nb as mn
from mutant_nb.corpus.languages import label, scheduled_and_english
from mutant_nb.runtime.files import bundled
from mutant_nb.training.recipe import make_recipe, migrated
from mutant_nb.training.train import plan_training, training_text

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "column"), [("gpt2", "GPT-2"), ("xlm-r", "XLM-RoBERTa")])
def test_petrov_counts_for_every_language(shared, outside, name, column):
    reference = shared / "reference" / "petrov2023"
    names = pl.read_csv(reference / "flores_language_map.csv").rows()
    codes = {language.strip(): label(code) for language, code in names}
    table = pl.read_csv(reference / "tokenization_lengths.csv").select("Language", column)
    published = {codes[language.strip()]: count for language, count in table.rows()}
    joined = {}
    for dev in (reference / "flores200_dev").iterdir():
        splits = dev, shared / "parallel" / "flores200" / dev.name
        lines = [line for p in splits for line in lzma.decompress(p.read_bytes()).split(b"\n")]
        joined[dev.name.split(".")[0]] = [b" ".join(lines).decode()]
    results = mn.evaluate(outside(name), joined, metrics=["tokens"])
    assert len(joined) == 39
    assert dict(results.select("language", "value").rows()) == {c: published[c] for c in joined}


@pytest.mark.parametrize(
    ("language", "tokens", "words"),
    [
        ("en", 27_048, 21_901),
        ("hi", 44_660, 25_643),
        ("ta", 101_402, 16_775),
        ("or", 227_828, 19_620),
    ],
)
def test_llama4_counts(flores, outside, language, tokens, words):
    found = values(mn.evaluate(outside("llama4"), flores.select([language])))
    assert (found["tokens"], found["fertility"]) == (tokens, tokens / words)


@pytest.fixture(scope="module")
def mixed_lines(flores):
    return AWKWARD + flores.to_polars()["text"].gather_every(10).to_list()


@pytest.mark.parametrize(("name", "meta"), [("llama4", Llama4), ("llama3", Llama3)])
def test_llama_ids_equal_tiktokens(outside, mixed_lines, name, meta):
    expected = meta.get_instance().model.encode_ordinary_batch(mixed_lines)
    assert list(map(outside(name).encode, mixed_lines)) == expected


def test_tekken_ids_equal_mistrals(outside, mixed_lines):
    mistral = pytest.importorskip("mistral_common.tokens.tokenizers.mistral")
    theirs = mistral.MistralTokenizer.v3(is_tekken=True).instruct_tokenizer.tokenizer
    for line in mixed_lines:
        assert outside("tekken").encode(line) == theirs.encode(line, bos=False, eos=False)


@pytest.mark.parametrize(
    ("name", "language"), [("google-t5/t5-small", "hi"), ("mbert", "or"), ("xlm-r", "sat")]
)
def test_mostly_unknown_text_is_flagged(flores, outside, name, language):
    results = mn.evaluate(outside(name), flores.select([language, "en"]))
    assert 0.85 < values(results, language=label(language))["unknown_rate"] < 0.97
    flagged = dict(results.select("language", "flagged").rows())
    assert flagged == {"eng_Latn": False, label(language): True}


def test_resampling_biases_renyi_efficiency(flores, outside):
    """Why it has no interval: on 30 sentences, most resamples fall below the value itself."""
    rows = [outside("llama4").encode(line) for line in flores.texts("hi").head(30)]

    def entropy(chosen):
        counts = np.unique(np.concatenate([rows[i] for i in chosen]), return_counts=True)[1]
        return np.log2(((counts / counts.sum()) ** 2.5).sum()) / -1.5

    draws = np.random.default_rng(0).integers(0, 30, (400, 30))
    assert np.mean([entropy(draw) < entropy(range(30)) for draw in draws]) > 0.8


@pytest.fixture(scope="module")
def nsl_on_flores_22(flores, outside):
    text = flores.select(set(scheduled_and_english()) - {"doi_Deva"})
    ours = [outside("mutant-indic"), outside("mutant-indic-plus")]
    return mn.evaluate(ours, text, baseline=outside("llama4"), metrics="nsl", resamples=0)


@pytest.mark.parametrize(("name", "saving"), [("mutant-indic", 0.49), ("mutant-indic-plus", 0.52)])
def test_ours_beat_llama4_on_flores_22(nsl_on_flores_22, name, saving):
    nsl = nsl_on_flores_22.filter(tokenizer=name)["value"]
    assert len(nsl) == 22 and nsl.max() < 1 and 1 - nsl.mean() >= saving


def test_mutant_indic_plus_leads_on_romanised_text(shared, outside):
    pair = {"tokenizers": outside("mutant-indic-plus"), "baseline": outside("llama4")}
    if not (more := shared.with_name("more-data") / "test").is_dir():
        pytest.skip("needs more-data")
    nsl = mn.evaluate(corpus=more, metrics="nsl", resamples=0, **pair)["value"]
    assert len(nsl) == 12 and nsl.max() <= 0.75


def as_stated(tokenizer):
    """Its stored settings, with those that its release left unsaid."""
    return make_recipe(migrated(tokenizer.recipe["settings"], 2)).settings()


def test_mutant_indic_plus_is_what_its_recipe_says_and_passes_its_audit(outside):
    path, stored = (
        bundled("data", "recipes", "mutant-indic-plus.toml"),
        outside("mutant-indic-plus"),
    )
    asked = plan_training(path, {})[0].settings()
    asked |= {"languages": sorted(asked["languages"]), "engine": "numba"}
    assert as_stated(stored) == asked and stored.vocab_size == 200_000
    assert stored.decode(stored.encode("10⁶ ₹")) == "10⁶ ₹" and len(stored.encode("₹")) == 1
    found = mn.audit(stored, languages=asked["languages"])
    assert found.letters.is_empty() and not found.tokens["placeholder"].any()
    sibling = plan_training(path.with_stem("mutant-indic-portable"), {})[0]
    assert sibling.portable and sibling.mix == asked["mix"]


def test_mutant_indic_is_what_its_recipe_says(outside):
    path, stored = bundled("data", "recipes", "mutant-indic.toml"), outside("mutant-indic")
    asked = plan_training(path, {})[0].settings()
    assert as_stated(stored) == asked | {
        "languages": sorted(asked["languages"]),
        "engine": "tokenizers",
    }
    assert stored.vocab_size == tomllib.loads(path.read_text("utf-8"))["vocab_size"] == 200_000
    assert sum(p.stat().st_size for p in bundled("data", "mutant-indic").iterdir()) < 3_000_000


def test_mutant_indic_was_trained_on_the_recipes_text(shared, outside):
    recipe, _ = plan_training(bundled("data", "recipes", "mutant-indic.toml"), {})
    text = training_text(mn.read_corpus(shared / "train", recipe.languages), recipe)
    assert text.fingerprint == outside("mutant-indic").recipe["corpus_hash"]
