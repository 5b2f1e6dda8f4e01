"""Extending and pruning a model's tokenizer, against hand counts and slow twins."""

import json
import re
import warnings
from collections import Counter
from importlib.resources import files
from itertools import pairwise
from random import Random

import pytest
import sentencepiece
import tokenizers
import twins
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from samples import ANY_TEXT, AWKWARD, byte_tokenizer, in_llama_cpp, merges, program, saved_model

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.patterns import PUBLISHED

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mutant_nb.errors.Notice")]

KINDS = ["llama", "gpt2", "fallback"]
TEMPLATE = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
ENGLISH_PARTS = [*"aeTz 019.,'\"-(){}=_\n\t—’…€é\u0301😀", " the", "'ll", "def ", "    ", "❤️"]
ENGLISH = st.lists(st.sampled_from(ENGLISH_PARTS), max_size=30).map("".join)


@pytest.fixture(scope="module")
def text():
    """Hindi and Tamil, with English, digits and punctuation scattered through them."""
    starter = mn.read_corpus()
    return {
        code: [f"{line} (zzqq 2077—…’)" for line in starter.texts(code).head(500)]
        for code in ("hi", "ta")
    }


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """Models that know English and a little Hindi, with control tokens and spare rows."""
    starter, found = mn.read_corpus(), {}
    lines = [*starter.texts("en").head(400), *starter.texts("hi").tail(15)]
    for kind in KINDS:
        if kind == "fallback":
            library = tokenizers.SentencePieceBPETokenizer()
            library.train_from_iterator(lines, 700, special_tokens=["<unk>", *assemble.BYTE_PIECES])
            stored = json.loads(library.to_str())
            stored["model"]["byte_fallback"], stored["added_tokens"][1:] = True, []
            steps = [{"type": "ByteFallback"}, stored["decoder"]]
            stored |= {"decoder": {"type": "Sequence", "decoders": steps}, "normalizer": None}
            library = tokenizers.Tokenizer.from_str(json.dumps(stored))
        elif kind == "gpt2":
            library = tokenizers.ByteLevelBPETokenizer()
            library.train_from_iterator(lines, 700)
        else:
            library = mn.train({"en": lines}, "bpe_frequency", 700, normalizer="none")
            library = tokenizers.Tokenizer.from_str(library.segmenter.library.to_str())
        library.add_special_tokens(["<s>", "</s>"])
        library.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 700)]
        )
        folder = tmp_path_factory.mktemp(kind)
        library.save(str(folder / "tokenizer.json"))
        config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        (folder / "config.json").write_text('{"vocab_size": 704}')
        found[kind] = mn.load(folder, name=kind)
    return found


@pytest.fixture(scope="module", params=[*KINDS, "gpt2, widened", "gpt2, merges alone"])
def pair(request, bases, text):
    kind, _, way = request.param.partition(", ")
    join = {"": None, "widened": True, "merges alone": False}[way]
    return bases[kind], mn.extend(bases[kind], text, 300, join_marks=join)


@pytest.fixture(scope="module", params=KINDS)
def cut(request, bases, text):
    return bases[request.param], mn.prune(bases[request.param], text, 450)


def stock(tokenizer):
    return tokenizers.Tokenizer.from_str(tokenizer.segmenter.library.to_str())


def count(tokenizer, lines):
    return tokenizer.encode_batch(lines).list.len().sum()


def test_old_ids_control_tokens_and_template_stay(pair, tmp_path):
    base, wider = pair
    wider.save(tmp_path)
    opened = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert stock(base).get_vocab().items() <= opened.get_vocab().items()
    assert opened.encode("a</s>").ids == stock(base).encode("a</s>").ids
    again = mn.load(tmp_path)
    assert again.special_tokens == base.special_tokens
    assert (again.config["chat_template"], again.config["eos_token"]) == (TEMPLATE, "</s>")


def test_new_ids_come_after_the_spare_rows(pair, text):
    _, wider = pair
    assert (wider.recipe["first_new_id"], wider.vocab_size) == (704, 1004)
    used = set(wider.encode_batch(text["hi"] + text["ta"]).explode())
    assert not used & {700, 701, 702, 703} and len(used & set(range(704, 1004))) > 200


def test_every_new_token_is_reachable(pair):
    library = stock(pair[1])
    library.model.ignore_merges = False
    whole = library.get_added_tokens_decoder()
    for index in range(704, 1004):
        token = library.id_to_token(index)
        by_merges = [part.id for part in library.model.tokenize(token)]
        assert (pair[1].encode(token) if index in whole else by_merges) == [index]


def test_nothing_is_learned_from_the_english_in_the_text(pair, text):
    base, wider = pair
    starter = mn.read_corpus()
    lines = [" (zzqq 2077—…’)", *starter.texts("en").tail(100), starter.texts("code")[0][:20_000]]
    assert wider.encode_batch(lines).equals(base.encode_batch(lines))
    assert count(wider, text["ta"]) < 0.7 * count(base, text["ta"])


@given(line=ENGLISH)
def test_english_keeps_its_ids(pair, line):
    assert pair[1].encode(line) == pair[0].encode(line)


@given(line=ANY_TEXT)
def test_an_extension_loses_no_text(pair, line):
    assert len({each.decode(each.encode(line)) for each in pair}) == 1


def test_english_is_learned_if_it_is_in_the_corpus(bases):
    corpus = {"en": ["zzqq zzqq"] * 9, "hi": ["नमक"]}
    assert len(mn.extend(bases["llama"], corpus, 6).encode(" zzqq")) == 1
    kept = mn.extend(bases["llama"], corpus, 6, keep_english=True)
    assert kept.encode(" zzqq") == bases["llama"].encode(" zzqq")


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_merges_are_those_of_a_slow_continued_bpe(kind, bases, text):
    base, lines = bases[kind], text["hi"][:40]
    library, spelled = stock(base), base.vocabulary["bytes"].to_list()
    ids = {token: index for index, token in enumerate(spelled)}
    words = [word for line in lines for word, _ in library.pre_tokenizer.pre_tokenize_str(line)]
    rows = [[spelled[token.id] for token in library.model.tokenize(word)] for word in words]
    expected = []
    for index in range(704, 764):
        pairs = Counter(found for row in rows for found in pairwise(row))
        best = min(pairs, key=lambda p: (-pairs[p], ids[p[0]], ids[p[1]]))
        ids[b"".join(best)], rows = index, [twins.merged(row, best) for row in rows]
        expected.append(best)
    wider = mn.extend(base, {"hi": lines}, 60, join_marks=False, keep_english=False, min_count=1)
    assert merges(wider) == merges(base) + expected


def test_a_regex_that_cuts_at_marks_is_measured_and_can_be_widened(bases):
    corpus = {"hi": ["किताबें"] * 5}  # क, ि, त, ा, ब and ें
    with pytest.warns(mn.Notice, match=r"below 6\.0 tokens a word.*leave out join_marks"):
        assert len(mn.extend(bases["gpt2"], corpus, 50, join_marks=False).encode("किताबें")) == 6
    assert len(mn.extend(bases["gpt2"], corpus, 50, join_marks=True).encode("किताबें")) == 1
    with warnings.catch_warnings(action="error"):
        mn.extend(bases["llama"], corpus, 1)


def test_whole_tokens_are_the_openings_and_syllables_that_save_most(bases):
    corpus = {"hi": [" किताबें"] * 9 + [" नावों"] * 4 + ["की"] * 50 + [" गुप्त"]}
    wider = mn.extend(bases["gpt2"], corpus, 3)
    # They save 50 × 1, 9 × 6 and 4 × 4 tokens, where each letter and each mark would be one.
    assert wider.vocabulary["bytes"][704:].cast(str).to_list() == [" किताबें", " नावों", "की"]
    assert len(mn.extend(bases["gpt2"], corpus, 99).encode(" गुप्त")) > 1  # it occurs once


def test_whole_tokens_never_take_more_than_merges_alone():
    # Under this regex a mark joins the letters after it, so a syllable breaks up the base's tokens.
    text = {"hi": ["कितमप"] * 9 + ["कि"] * 9}
    base = mn.train(text, "bpe_frequency", 300, pretokenizer=f"regex:{PUBLISHED['llama3']}")
    assert base.tokens("कितमप") == ["क".encode(), "ितमप".encode()]
    wider = mn.extend(base, {"hi": ["कितमप"] * 9}, 1)
    assert wider.tokens("कितमप") == base.tokens("कितमप") and not wider.recipe["added"]


def test_whole_tokens_are_pruned_and_are_not_taken_for_control_tokens(bases, twice, tmp_path):
    smaller = mn.prune(twice, {"en": mn.read_corpus().texts("en").head(400)}, 600)
    assert len(stock(smaller).get_added_tokens_decoder()) == 2
    assert smaller.decode(smaller.encode(" किताबें")) == " किताबें"
    model = mn.lm.replace_tokenizer(saved_model(tmp_path, "gpt2", True), twice)
    back = mn.lm.replace_tokenizer(model, bases["gpt2"]).tokenizer
    assert back.vocab_size == 703  # with the model's own <end>


@pytest.fixture(scope="module")
def twice(bases, text):
    """Extended twice, so that whole tokens of both rounds meet."""
    return mn.extend(mn.extend(bases["gpt2"], text, 150), text, 300)


def test_a_whole_token_overlaps_only_the_end_of_a_longer_one(twice):
    added = stock(twice).get_added_tokens_decoder().values()
    whole = [token.content.encode() for token in added if not token.special]
    overlaps = [
        len(first) > len(second)
        for first in whole
        for second in whole
        if any(first.endswith(second[:end]) for end in range(1, min(len(first), len(second))))
    ]
    assert len(whole) > 300 and overlaps and all(overlaps)


@settings(max_examples=3, phases=[Phase.generate])
@given(st.randoms())
def test_llama_cpp_matches_whole_tokens_alike(twice, text, tmp_path_factory, random):
    program("llama-tokenize")
    source, places = "  ".join(text["hi"] + text["ta"]), Random(random.random())
    starts = places.sample(range(len(source)), 2000)
    spliced = "".join(source[at : at + places.randint(1, 9)] for at in starts)
    twice.export(path := tmp_path_factory.mktemp("whole") / "a.gguf")
    assert in_llama_cpp(path, spliced) == twice.encode(spliced)


def test_the_mix_and_curation_decide_what_is_learned():
    corpus = {"hi": ["क"] * 30, "ta": ["அ", "அ அ"]}

    def first(**settings):
        return b"".join(merges(mn.extend(byte_tokenizer(), corpus, 1, **settings))[0])

    assert first() == "क".encode()[:2]
    assert first(mix={"hi": 0.1, "ta": 0.9}) == "அ".encode()[:2]
    copies = {"hi": ["भारत एक विशाल देश है और यहाँ अनेक भाषाएँ बोली जाती हैं।"] * 50}
    copies["ta"] = mn.read_corpus().texts("ta").head(20).to_list()
    plain, curated = (mn.extend(byte_tokenizer(), copies, 1, curate=c) for c in (False, True))
    assert [b"".join(merges(t)[0]) for t in (plain, curated)] == [b"\xe0\xa4", b"\xe0\xae"]


WORDPIECE = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "a": 1}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, t: mn.extend(t["unigram_lm"], {"hi": ["क"]}), "Only byte-level.*is Unigram"),
        (lambda b, t: mn.prune(WORDPIECE, {"hi": ["क"]}, 300), "Only byte-level.*is WordPiece"),
        (lambda b, t: mn.extend(b, {"hi": ["क"]}, 0), "add must be a whole number"),
        (lambda b, t: mn.extend(b, {"hi": ["क"]}, join_marks="no"), "True or False"),
        (lambda b, t: mn.extend(b, {"hi": ["क"]}, curat=True), "curate"),
        (lambda b, t: mn.extend(b, {"hin_Latn": ["namaste"]}), "keep_english=False"),
        (lambda b, t: mn.extend(b, {"hi": ["அம்மா"]}), "letter of hin_Deva.*as_language"),
        (lambda b, t: mn.prune(b, {"hi": ["क"]}, 257), "702 tokens, and 258 of them"),
        (lambda b, t: mn.prune(b, {"hi": ["क"]}, 703), "702 tokens"),
    ],
)
def test_refusals(call, message, bases, trained):
    with pytest.raises(mn.InputError, match=message):
        call(bases["gpt2"], trained)


def test_leaves_go_in_the_order_of_their_use():
    base = byte_tokenizer("small", ("a", "b"), ("ab", "c"), ("x", "y"), ("p", "q"))
    corpus = {"en": ["abc"] * 2 + ["xy"] * 3 + ["ab"] * 2}

    def kept(size):
        return mn.prune(base, corpus, size).vocabulary["bytes"][256:].to_list()

    assert kept(259) == [b"ab", b"abc", b"xy"]
    assert kept(258) == [b"ab", b"xy"]
    assert kept(257) == [b"ab"]  # its own two uses, and the two of "abc"


def test_the_map_gives_each_kept_token_its_new_id(cut, tmp_path):
    base, smaller = cut
    smaller.save(tmp_path)
    again = mn.load(tmp_path)
    before, after = stock(base), stock(again)
    assert again.vocab_size == len(again.id_map) == 450
    assert all(before.id_to_token(old) == after.id_to_token(n) for old, n in again.id_map.items())
    assert again.special_tokens == {t: again.id_map[n] for t, n in base.special_tokens.items()}
    assert after.encode("a").ids[0] == again.id_map[700] == 448
    assert again.config["chat_template"] == TEMPLATE


@given(line=ANY_TEXT)
def test_a_pruned_tokenizer_loses_no_text(cut, line):
    assert len({each.decode(each.encode(line)) for each in cut}) == 1


def test_pruning_makes_room_for_a_language(cut, text):
    base, smaller = cut
    assert count(smaller, text["hi"]) == pytest.approx(count(base, text["hi"]), rel=0.01)
    wider = mn.extend(smaller, text, base.vocab_size - 450)
    assert wider.vocab_size == base.vocab_size
    assert count(wider, text["ta"]) < 0.7 * count(base, text["ta"])


def test_llama_4_keeps_its_control_ids(outside, text):
    theirs = pytest.importorskip("llama_models.llama4.tokenizer").Tokenizer.get_instance()
    wider = mn.extend(outside("llama4"), text, 50)
    assert wider.special_tokens == theirs.special_tokens
    assert (wider.recipe["first_new_id"], wider.vocab_size) == (202_048, 202_098)
    assert wider.encode(AWKWARD[6]) == theirs.encode(AWKWARD[6], bos=False, eos=False)


def test_tekken_gets_mistrals_own_ids(outside):
    mistral = pytest.importorskip("mistral_common.tokens.tokenizers.mistral").MistralTokenizer
    theirs = mistral.v3(is_tekken=True).instruct_tokenizer.tokenizer
    wider = mn.extend(outside("tekken"), {"ta": ["அம்மா அப்பா"] * 5}, 2)
    assert wider.fingerprint == "526275a45a48d190"  # as in the second release
    assert wider.recipe["first_new_id"] == theirs.n_words == 131_072
    assert wider.encode(AWKWARD[6]) == theirs.encode(AWKWARD[6], bos=False, eos=False)
    assert wider.special_tokens["[INST]"] == theirs.get_special_token("[INST]")


def test_mistrals_sentencepiece_model(text):
    path = files(pytest.importorskip("mistral_common")) / "data"
    path /= "mistral_instruct_tokenizer_240323.model.v3"
    theirs, starter = sentencepiece.SentencePieceProcessor(str(path)), mn.read_corpus()
    wider = mn.extend(str(path), text, 400)
    lines = [*starter.texts("en").head(300), starter.texts("code")[0][:20_000], " a  b ", "😀"]
    assert wider.encode_batch(lines).to_list() == theirs.encode(lines)
    assert wider.recipe["first_new_id"] == theirs.vocab_size()
    assert count(wider, text["ta"]) < 0.7 * sum(map(len, theirs.encode(text["ta"])))
    assert all(wider.decode(wider.encode(line)) == line for line in text["ta"][:50])


@pytest.mark.parametrize(
    ("settings", "before", "after"),
    [
        ({}, ["<s>"], []),
        ({"add_bos_token": False, "add_eos_token": True}, [], ["</s>"]),
        ({"add_bos_token": False}, [], []),
    ],
)
def test_a_sentencepiece_folder_keeps_its_first_and_last_tokens(settings, before, after, tmp_path):
    with (tmp_path / "tokenizer.model").open("wb") as model:
        options = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 270, "minloglevel": 2}
        lines = iter(["a cat sat on a mat"] * 20)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=model, **options
        )
    config = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | settings))
    text = {"ta": ["அம்மா a"]}
    for changed in (mn.extend(tmp_path, text, 2), mn.prune(tmp_path, text, 265)):
        assert stock(changed).encode("a").tokens == [*before, "▁a", *after]


def test_a_tab_may_stand_in_for_its_byte(bases, text):
    stored = json.loads(stock(bases["fallback"]).to_str())
    stored["model"]["vocab"]["\t"] = stored["model"]["vocab"].pop("<0x09>")
    base = tokenizers.Tokenizer.from_str(json.dumps(stored))
    for changed in (mn.extend(base, text, 20), mn.prune(base, text, 260)):
        assert changed.decode(changed.encode("a\tb")) == "a\tb"


def test_the_commands(bases, text, tmp_path, capsys):
    (source := tmp_path / "ta.txt").write_text("\n".join(text["ta"]), encoding="utf-8")
    bases["gpt2"].save(base := tmp_path / "base")

    def run(job, start, out, *flags):
        return main([job, str(start), str(source), "--out", str(out), *flags])

    assert run("prune", base, tmp_path / "less", "--vocab-size", "600") == 0
    assert run("extend", tmp_path / "less", tmp_path / "more", "--add", "99", "--join-marks") == 0
    assert re.findall(r"Saved (\d+)", capsys.readouterr().out) == ["600", "699"]
    assert mn.load(tmp_path / "more").recipe["settings"]["join_marks"]
    assert run("extend", base, base, "--overwrite") == 2
    assert mn.load(base).fingerprint == bases["gpt2"].fingerprint
