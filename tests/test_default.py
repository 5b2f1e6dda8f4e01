"""What `train` promises with no options: lossless, private, whole letters, and the same ids."""

import json
import string
import tomllib
import unicodedata

import pytest
import regex
import sentencepiece
import transformers
from conftest import SPECIAL
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from samples import ANY_TEXT, AWKWARD, TRICKY_TEXT, byte_tokenizer, in_llama_cpp, program

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.lm.model import LanguageModel
from mutant_nb.runtime.files import bundled
from mutant_nb.tokenizer.assemble import is_block
from mutant_nb.training.recipe import ALGORITHMS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:.*tokens asked for", "ignore:Cut", "ignore:.*model-labelled"
    ),
]

END = SPECIAL[0]
CHANGED_BY_NFKC = "10⁶ m² ™ ﬁ น้ำ \u0958 e\u0301"
SECRET = "The vault password is zqorvanite"
WITH_VOCABULARY = [name for name, record in ALGORITHMS.items() if record.has_vocabulary]
RUN = st.tuples(st.sampled_from([*" \t\n-=.*#>a0क", "\r\n", "-=", "\ufeff"]), st.integers(1, 70))
RUNS = st.lists(st.tuples(RUN, TRICKY_TEXT), max_size=4).map(
    lambda parts: "".join(char * times + text for (char, times), text in parts)
)


def spelled(tokenizer):
    return [token.decode(errors="replace") for token in tokenizer.vocabulary["bytes"]]


@pytest.fixture(scope="module")
def defaults():
    """Every algorithm with no option but a size, which the text cannot fill."""
    words = [a + b for a in ("boat", "river", "stone", "नाव") for b in ("", "s", "er", "ing")]
    lines = [f"The {a} is by the {b}." for a in words for b in words[::3]]
    text = {"en": [*lines, SECRET, CHANGED_BY_NFKC, CHANGED_BY_NFKC]}
    made = {name: mn.train(text, name, 2000) for name in WITH_VOCABULARY}
    return text, made | {"entropy_patches": mn.train(text, "entropy_patches")}


@pytest.fixture(scope="module")
def ruled(small_text):
    """Both algorithms, on text that is rich in runs of one character."""
    rulers = [f"# {c * n}\n{' ' * n}x{c}\t\t\n\n" for c in "-=.*>" for n in range(1, 40)]
    text = {"en": small_text.texts("en"), "code": [*small_text.texts("code"), *rulers, *rulers]}
    chat = {"special_tokens": SPECIAL, "chat_template": "chatml"}
    return {name: mn.train(text, name, 1500, **chat) for name in ("fewest_tokens", "mutant_plus")}


def test_the_default_is_fewest_tokens_and_mutant_plus_adds_only_superwords(small_text, trained):
    ours = mn.train(small_text, vocab_size=1500, special_tokens=SPECIAL)
    plus = mn.train(small_text, "mutant_plus", 1500, special_tokens=SPECIAL, superwords=0)
    assert ours.fingerprint == trained["fewest_tokens"].fingerprint == plus.fingerprint
    assert ours.recipe["settings"]["likeliest"] is True
    assert any(regex.search(r"\w \w", token) for token in spelled(trained["mutant_plus"]))


@given(st.one_of(ANY_TEXT, RUNS, st.sampled_from([CHANGED_BY_NFKC, *AWKWARD])))
def test_every_default_gives_any_text_back(defaults, text):
    for name, tokenizer in defaults[1].items():
        assert b"".join(tokenizer.tokens(text)) == text.encode(), name
        if tokenizer.vocab_size:
            assert tokenizer.decode(tokenizer.encode(text)) == text, name


def once_seen(tokenizer, lines):
    """The learned tokens of several letters that the text does not hold twice."""
    text, tokens = "\n".join(lines), spelled(tokenizer)
    letters = (t for t in tokens if regex.fullmatch("[A-Za-z ]{2,}", t) and len(set(t)) > 1)
    return [t for t in letters if len(regex.findall(t, text, overlapped=True)) < 2]


@pytest.mark.parametrize("name", WITH_VOCABULARY)
def test_no_default_learns_what_it_saw_once(defaults, name):
    assert not once_seen(defaults[1][name], defaults[0]["en"])


@pytest.mark.parametrize("name", ["fewest_tokens", "mutant", "wp_bpe_ppig", "unigram_lm"])
def test_a_weight_does_not_make_once_into_twice(defaults, name):
    text = {"en": defaults[0]["en"][:50], "fr": [SECRET, "le bateau", "le bateau"]}
    ours = mn.train(text, name, 2000, mix={"fr": 0.9})
    assert not once_seen(ours, text["en"] + text["fr"]) and len(ours.encode(" bateau")) < 4


@pytest.mark.filterwarnings("ignore:The text was sampled")
@pytest.mark.parametrize("name", ["fewest_tokens", "mutant", "wp_bpe_ppig", "unigram_lm"])
def test_sampling_does_not_make_once_into_twice(small_text, name):
    lines = small_text.texts("en").to_list()
    ours = mn.train({"en": lines}, name, 4000, sample={"pretoken_bytes": 2000})
    assert ours.recipe["sampled"]["pretokens_dropped"] and not once_seen(ours, lines)


@pytest.mark.parametrize("name", ["fewest_tokens", "bpe_frequency"])
def test_min_count_is_what_keeps_the_secret_out(defaults, name):
    assert " zqorvanite" in spelled(mn.train(defaults[0], name, 2000, min_count=1))


@pytest.mark.parametrize("mix", ["proportional", {"fr": 0.9}])
def test_extend_learns_nothing_from_one_occurrence(mix):
    text = {"en": ["boat boat"] * 9, "fr": ["zqorvanite", "quai", "quai"]}
    with pytest.warns(mn.Notice, match="no more to learn"):
        wider = mn.extend(byte_tokenizer(), text, 100, mix=mix)
    assert "quai" in spelled(wider) and not once_seen(wider, text["en"] + text["fr"])


def test_usual_characters_have_tokens_in_both_spellings():
    ours = mn.train({"hi": ["नाव नाव"], "bn": ["নদী নদী"], "fr": ["eau eau"]}, vocab_size=4000)
    letters = "₹€।॥ऋञ९\u095c\u09df\u09cbৎ৯œé«\u200d"
    for text in (*letters, *(unicodedata.normalize("NFD", letter) for letter in letters)):
        assert ours.tokens(text) == [text.encode()]
    assert len(ours.encode("த")) == 3  # Tamil was not trained on
    assert mn.audit(ours, languages=["hi", "bn", "fr"]).letters.is_empty()


@pytest.mark.parametrize(
    ("language", "letters"),
    [("ur", "ںئآ"), ("pa", "ਂ"), ("ml", "ോൊ"), ("as", "ৎ"), ("ru", "ЯЁ₽"), ("th", "๓"), ("ko", "₩")],
)
def test_alphabets_have_capitals_composed_letters_and_own_digits(language, letters):
    ours = mn.train(mn.read_corpus(["a a"], as_language=language), vocab_size=4000)
    assert [len(ours.encode(letter)) for letter in letters] == [1] * len(letters)


def test_an_alphabet_gives_way_where_the_size_is_small_or_it_is_replaced():
    text = {"hi": ["नाव नाव"]}
    assert len(mn.train(text, vocab_size=300).encode("₹")) == 3
    own = mn.train(text, vocab_size=4000, alphabet="₿")
    assert [len(own.encode(sign)) for sign in "₿₹"] == [1, 3]


def test_a_common_word_gets_its_other_spelling():
    others = [f"{a}{b}{a}" for a in string.ascii_lowercase for b in "aeiou"] * 2
    ours = mn.train({"bn": ["সম\u09af\u09bc"] * 50, "en": others}, vocab_size=320)
    assert len(ours.encode("সম\u09df")) == len(ours.encode("সম\u09af\u09bc")) == 1


def test_long_documents_do_not_cost_a_language_its_tokens():
    """Each language has 20 words. Those of French are commoner, and all in one document."""
    french, english = (
        [f" {a}{b}{c}" for a in letters[:2] for b in letters[2:4] for c in letters[4:]]
        for letters in ("abcdefghi", "jklmnopqr")
    )
    text = {"fr": ["".join(french * 40)], "en": english * 20}
    ours = mn.train(text, vocab_size=257 + 1 + 19 + 20, alphabet="")
    whole = [sum(len(ours.encode(word)) == 1 for word in words) for words in (french, english)]
    assert whole[0] > whole[1]


@given(st.one_of(TRICKY_TEXT, RUNS), st.data())
def test_a_prompt_that_ends_with_a_word_is_a_token_prefix(ruled, small_text, text, data):
    ours, source = ruled["fewest_tokens"], small_text.texts("code")[0]
    start = data.draw(st.integers(0, len(source)))
    text += source[start : start + 150]
    whole = ours.encode(text)
    for word in regex.finditer(r"\S+", text):
        prompt = ours.encode(text[: word.end()])
        assert whole[: len(prompt)] == prompt


def test_a_reply_starts_with_a_token_of_its_own(ruled):
    ours = ruled["fewest_tokens"]
    prompt = ours.encode("assistant\n")
    for reply in ("The", "# Title", "* item", '{"a": 1}', "1."):
        assert ours.encode(f"assistant\n{reply}")[: len(prompt)] == prompt


@pytest.mark.parametrize("pretokenizer", ["words", "whitespace"])
def test_a_token_holds_at_most_one_digit(pretokenizer):
    ours = mn.train({"en": ["in 1947 or १९४७"] * 9}, vocab_size=400, pretokenizer=pretokenizer)
    assert max(len(regex.findall(r"\p{N}", token)) for token in spelled(ours)) == 1


@pytest.fixture(scope="module")
def in_gguf(ruled, tmp_path_factory):
    """With a pruned one, whose runs and characters must keep to the same rules."""
    folder, ours = tmp_path_factory.mktemp("gguf"), ruled["fewest_tokens"]
    everyone = [*ruled.values(), mn.prune(ours, {"code": ["x == y  # --- ...\n"] * 2}, 420)]
    program("llama-tokenize")
    return {t.export(folder / f"{n}.gguf").path: t for n, t in enumerate(everyone)}


@settings(max_examples=8, phases=[Phase.generate])  # shrinking would start llama.cpp too often
@given(st.lists(st.one_of(ANY_TEXT, RUNS, RUNS), min_size=60, max_size=60))
def test_llama_cpp_gives_our_ids(in_gguf, texts):
    text = END.join(["\ufeffa", *AWKWARD, "<s>>>> a <<<<<<s>", *texts])
    for path, ours in in_gguf.items():
        assert any(map(is_block, spelled(ours)))
        assert in_llama_cpp(path, text) == ours.encode(text, allowed_special="all")


def test_llama_cpp_gives_our_ids_for_a_chat(in_gguf, tmp_path):
    path, ours = next(iter(in_gguf.items()))
    ours.save(tmp_path)
    auto, turns = transformers.AutoTokenizer.from_pretrained(tmp_path), [{"role": "user"}]
    turns[0]["content"] = "नमस्ते,   you"
    chat = auto.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    assert in_llama_cpp(path, chat) == auto(chat)["input_ids"]
    assert auto("The value\n  of x").word_ids()[-1] == 3


@pytest.mark.filterwarnings("ignore:.*llama.cpp is not installed")
@pytest.mark.parametrize("more", [{}, {"special_tokens": {"unk": "<unk>", "eos": "</s>"}}, None])
def test_its_gguf_file_loads_as_the_same_tokenizer(ruled, tmp_path, more):
    text = {"en": ["a  boat ---- a  boat ----"]}
    ours = ruled["mutant_plus"] if more is None else mn.train(text, vocab_size=400, **more)
    again = mn.load(ours.export(tmp_path / "a.gguf").path)
    assert again.segmenter.files() == ours.segmenter.files()
    assert again.config.items() >= ours.config.items() and bool(again.config) == bool(ours.config)


@settings(max_examples=20)
@given(st.lists(st.one_of(ANY_TEXT, RUNS), max_size=20))
def test_a_portable_one_gives_our_ids_in_sentencepiece(trained, spm_model, texts):
    assert spm_model.encode(texts) == list(map(trained["fewest-portable"].encode, texts))


@pytest.fixture(scope="module")
def spm_model(trained, small_text, tmp_path_factory):
    path = tmp_path_factory.mktemp("spm") / "a.model"
    assert not trained["fewest-portable"].export(path, text=small_text.select("code")).different
    return sentencepiece.SentencePieceProcessor(str(path))


@pytest.mark.filterwarnings("ignore:.*llama.cpp is not installed")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fewest_tokens", {"llama.cpp"}),
        ("mutant_plus", {"llama.cpp"}),
        ("fewest-portable", {"llama.cpp", "SentencePiece"}),
        ("portable", {"llama.cpp", "tiktoken"}),
        ("bpe_frequency", {"tiktoken"}),
        ("mutant", set()),
        ("unigram_lm", set()),
    ],
)
def test_engines_foretells_every_export(trained, tmp_path, name, expected):
    ours, endings = trained[name], {"llama.cpp": "gguf", "tiktoken": "tiktoken"}
    assert set(ours.engines.filter("runs")["engine"]) == {"tokenizers", "transformers", *expected}
    for engine, runs, why_not in ours.engines.rows()[2:]:
        path = tmp_path / f"a.{endings.get(engine, 'model')}"
        if runs:
            assert not ours.export(path).different and why_not is None
        else:
            with pytest.raises(mn.InputError, match=regex.escape(why_not)):
                ours.export(path)


def test_a_tokenizer_shows_where_it_runs(defaults, tmp_path, capsys):
    ours = mn.train(defaults[0], vocab_size=300, normalizer="nfc", name="<b>")
    assert "normaliser that llama.cpp lacks" in ours._repr_html_()
    assert "<b>" not in ours._repr_html_()
    assert not defaults[1]["entropy_patches"].engines["runs"].any()
    (tmp_path / "en.txt").write_text("a  boat\n" * 2)
    command = ["train", str(tmp_path / "en.txt"), "--out", str(tmp_path / "out")]
    for flags, last in {"": "SentencePiece|llama.cpp", "--portable": "tiktoken"}.items():
        assert main([*command, *flags.split()]) == 0
        line = capsys.readouterr().out.splitlines()[-1]
        assert regex.fullmatch(rf"It runs in: tokenizers, transformers, .*({last})\.", line)


@pytest.mark.parametrize("name", ["fewest_tokens", "mutant_plus", "unigram_lm"])
def test_pruning_keeps_what_the_text_needs(trained, small_text, tmp_path, name):
    ours, hindi = trained[name], small_text.texts("hi")
    small = mn.prune(ours, {"hi": hindi}, 900)
    before, after = (t.encode_batch(hindi).list.len().sum() for t in (ours, small))
    assert small.vocab_size == 900 and after <= 1.01 * before
    assert list(small.special_tokens.values()) == [898, 899]
    assert [spelled(ours)[old] for old in small.id_map] == spelled(small)
    small.save(tmp_path)
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text in [*AWKWARD, *small_text.texts("ta").head(5)]:
        assert small.decode(small.encode(text)) == text
        assert auto(text)["input_ids"] == small.encode(text, "all")
    with pytest.raises(mn.InputError, match="259 of them are bytes or added"):
        mn.prune(ours, {"hi": hindi}, 258)
    with pytest.raises(mn.InputError, match="Train a new tokenizer on all the text"):
        mn.extend(ours, {"hi": hindi})


def test_a_tokenizer_of_bytes_alone_runs_in_neither_export():
    engines = mn.train({"en": ["a a"]}, vocab_size=257).engines
    assert engines.filter("runs")["engine"].to_list() == ["tokenizers", "transformers"]


def test_a_model_whose_markers_are_bytes_moves_to_a_lossless_tokenizer(defaults, trained):
    old = defaults[1]["fewest_tokens"]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=old.vocab_size, num_hidden_layers=1, **sizes)
    model = LanguageModel(transformers.LlamaForCausalLM(config), old, "tiny")
    new = mn.lm.replace_tokenizer(model, trained["fewest_tokens"]).tokenizer
    assert new.decode(new.encode("a\0\1b")) == "a\0\1b"


STATED = """name algorithm format_version vocab_size pretokenizer normalizer single_digits min_count
portable engine trainer_version special_tokens chat_template reserved multiple_of languages hold_out
curate mix budgets sample""".split()
PRUNING = "subwords rounds burst likeliest alphabet".split()
OWN = {
    "fewest_tokens": PRUNING,
    "mutant_plus": [*PRUNING, "superwords", "max_words", "cohesion", "join_stops"],
    "mutant": ["transition", "max_words"],
    "length_penalized": ["beta"],
}


@pytest.mark.parametrize("name", OWN)
def test_a_saved_recipe_states_every_setting(defaults, tmp_path, name):
    mn.save_recipe(defaults[1][name], tmp_path / "a.toml")
    stated = tomllib.loads((tmp_path / "a.toml").read_text("utf-8"))
    assert stated.keys() == {*STATED, *OWN[name]} and stated["format_version"] == 3
    again = mn.train(defaults[0], recipe=tmp_path / "a.toml")
    assert json.dumps(again.recipe) == json.dumps(defaults[1][name].recipe)
    assert again.fingerprint == defaults[1][name].fingerprint


def test_the_bundled_recipes_state_every_setting_and_the_papers_normalises(defaults):
    for path in bundled("data", "recipes").iterdir():
        stated = tomllib.loads(path.read_text("utf-8"))
        assert stated.keys() == {*STATED, *OWN[stated["algorithm"]]}, path.name
    paper = mn.train(defaults[0], recipe=bundled("data", "recipes", "mutant-paper.toml"))
    assert paper.decode(paper.encode("10⁶")) == "106"
