import lzma

import pytest
import tokenizers
from samples import byte_tokenizer, values
from tokenizers import models, normalizers, pre_tokenizers

import mutant_nb as mn

ENTRIES = [["un", "kind"], ["कर", "ता"], ["NA"]]
LISTS = {
    "en.tsv": "unkind\tun @@kind\t010\nकरता\tकर @@ता\t100\nNA\tNA\t000\n",
    "en.csv": '\ufeffMy words\r\nword;morphs\r\n"unkind";un + kind\r\nकरता;कर+ता\r\n\r\nNA;NA',
    "en.txt": "unkind un kind\nकरता कर ता\nNA NA\n",
    "eng.csv": "unkind,un-kind\nकरता, कर-ता\nNA,NA\n",
    "english.csv": "un+kind,unkind\nकर+ता,करता\nNA,NA\n",
    "eng.tsv": "unkind\tun|kind\nकरता\tकर|ता\nNA\tNA\t\n",
}


def gold(folder, text, name="en.tsv"):
    (folder / name).write_bytes(text.encode())
    return mn.read_morphology(folder / name)


@pytest.mark.parametrize("name", LISTS)
def test_every_form_of_list(tmp_path, name):
    found = gold(tmp_path, LISTS[name], name)
    assert (found.to_polars()["morphs"].to_list(), found.languages) == (ENTRIES, ["eng_Latn"])


@pytest.mark.parametrize(
    "text",
    [
        ",full_word,pt1,pt2,rest\n0,unlocked,un,lock,ed\n1,walked,walk,,ed\n2,cat,cat,,\n",
        "id;word;a;b;c;count\n1;unlocked;un;lock;ed;3\n2;walked;walk;ed;;9\n3;cat;cat;;;1\n",
        "unlocked\tun\tlock\ted\nwalked\twalk\ted\t\ncat\tcat\t\t\n",
        "unlocked un lock ed, unlock ed\nwalked walk ed\ncat cat\n",
        "unlocked un lock ed, unlock ed\nwalked walk ed,wal ked\ncat cat, c at\n",
        "unlocked\tun lock ed, unlock ed\nwalked\twalk d, walk ed\ncat\tcat\n",
        "unlocked\tun:un_p lock:lock_V ed:+PAST, unlock:unlock_V ed:+PAST\n"
        "walked\twalk:walk_V ed:+PAST\ncat\tcat:cat_N ~:+SG\n",
    ],
    ids=range(7),
)
def test_a_column_for_each_morph_and_alternative_analyses(tmp_path, text):
    found = gold(tmp_path, text, "en.txt")
    assert found.to_polars()["morphs"].to_list() == [["un", "lock", "ed"], ["walk", "ed"], ["cat"]]
    assert "kept" not in repr(found)


@pytest.mark.parametrize(
    "text",
    [
        "ran\trun+ed\n{0}\t{1}+s\n",
        "ran\n{0}\t{1}+s\n",
        "words,word+z\n{0},{1}+s\n",
        "My list\nword,morphs\nran,run+ed\n{0},{1}+s\n",
        "ran,run,ed\n{0},{1},s\n",
        "ran\trun @@ed\t100\n{0}\t{1} @@s\t100\n",
        "run\tran\tV;PST\nrun\tran\tV;PL\n{1}\t{0}\tN;PL\n",
    ],
    ids=range(7),
)
def test_every_dropped_entry_is_counted(tmp_path, text):
    top, _, row = text.rstrip().rpartition("\n")
    rows = [row.format(f"{stem}s", stem) for stem in ("cat", "dog", "oar", "hat", "pen")]
    with pytest.warns(mn.Notice, match=r"1 of 6 in en\.tsv"):
        found = gold(tmp_path, "\n".join([top, *rows]))
    assert repr(found).endswith("5 words in eng_Latn; 83.3% of the entries were kept>")


def test_the_share_kept_goes_wherever_the_f1_does(tmp_path):
    (tmp_path / "en.tsv").write_text("ab\ta+b\ncd\nran\trun+ed\nwent\tgo+ed\n")
    (tmp_path / "fr.tsv").write_text("ab\ta+b\n")
    with pytest.warns(mn.Notice, match="skipped 1 bad line|2 of 3 in en"):
        words = mn.read_morphology(tmp_path, skip_bad_lines=True)
    assert "40.0% of the entries" in repr(words)
    pair = byte_tokenizer("t", ("a", "b")), byte_tokenizer("bytes")
    english, french = mn.evaluate(pair[0], words, metrics="morph_f1")["signature"]
    assert ("|kept:25.0%|" in english, "kept" in french) == (True, False)
    table = mn.compare(*pair, words)
    shares = table["note"].str.extract("on (.*)% of the listed entries")
    assert shares.to_list() == ["25.0", None, "62.5"]
    assert table["signature"].str.contains("kept").to_list() == [True, False, False]


def test_lists_with_faults(tmp_path):
    with pytest.raises(mn.InputError, match=r"en\.tsv, line 2: a word without"):
        gold(tmp_path, "ab\ta+b\ncd\nef\te+f")
    with pytest.raises(mn.InputError, match="no word with morphs that spell it"):
        gold(tmp_path, "ab\t12\n")
    with pytest.warns(mn.Notice, match="1 of 2 in en"):
        assert len(gold(tmp_path, "ab\ta+b\nran\trun+ed")) == 1


def test_the_folder_of_sigmorphon_as_it_ships(tmp_path):
    for name, text in {
        "word.train": "boats\tboat @@s\t100\n",
        "word.dev": "rowed\trow @@ed\t100\n",
        "word.test": "oars\nran\n",
        "word.test.gold": "oars\toar @@s\t100\nran\trun @@ed\t100\n",
        "sentence.test.gold": "two boats\ttwo boat @@s\n",
    }.items():
        (tmp_path / f"eng.{name}.tsv").write_text(text)

    def words(split):
        return mn.read_morphology(tmp_path, split=split).to_polars()["word"].to_list()

    assert words("train") == ["rowed", "boats"]
    with pytest.warns(mn.Notice, match=r"1 of 2 in eng\.word\.test\.gold"):
        assert words("test") == ["oars"]
    for path in tmp_path.glob("*.test.*"):
        path.unlink()
    assert (words("train"), words("test")) == (["boats"], ["rowed"])


def test_stems_are_inferred_and_labelled(tmp_path):
    table = "करना\tकरता\tV;PRS\nकरना\tकरता\tV;PL\nकरना\tकरता है\tV;SG\n"
    table += "करना\tकिया\tV;PST\nघर\tघरों\tN;PL\n"
    with pytest.warns(mn.Notice, match="2 of 4 in hin"):
        found = gold(tmp_path, table, "hin.tsv")
    assert found.to_polars()["morphs"].to_list() == [["कर", "ता"], ["घर", "ों"]]
    assert found.name.endswith("(inferred)")


def test_morph_f1_by_hand(tmp_path):
    tokenizer = byte_tokenizer("t", ("a", "b"), ("c", "d"))
    # ab|cd: exact. ab|c|e: one of two cuts is right. ab: uncut, as gold. cd: uncut, unlike gold.
    words = gold(tmp_path, "abcd\tab+cd\nabce\tab+ce\nab\tab\ncd\tc+d\n")
    assert values(mn.evaluate(tokenizer, words)) == pytest.approx(
        {
            "morph_f1": (1 + 2 / 3 + 1 + 0) / 4,
            "morph_precision": (1 + 1 / 2 + 1 + 0) / 4,
            "morph_recall": 3 / 4,
            "unknown_rate": 0,
        }
    )
    gold(tmp_path, "cd\tc+d", "hi.tsv")
    board = mn.leaderboard(mn.evaluate(tokenizer, mn.read_morphology(tmp_path))).row(0, named=True)
    assert board["macro_morph_f1"] == pytest.approx(1 / 3)
    assert board["word_weighted_morph_f1"] == pytest.approx(8 / 15)
    pair = mn.compare(tokenizer, byte_tokenizer("bytes"), words)
    assert pair["difference"].item() == pytest.approx(2 / 3 - (1 / 2 + 1 / 2 + 0 + 1) / 4)


def test_markers_and_normalisers_move_no_cut(tmp_path):
    words = gold(tmp_path, "ﬁnest\tﬁn+est\n")
    wordpiece = tokenizers.Tokenizer(models.WordPiece({"[UNK]": 0, "fin": 1, "##est": 2}))
    unigram = tokenizers.Tokenizer(
        models.Unigram([("?", 0), ("▁", -1), ("fin", -1), ("est", -1)], 0)
    )
    unigram.pre_tokenizer = pre_tokenizers.Metaspace()
    for live in (wordpiece, unigram):
        live.normalizer = normalizers.NFKC()
        assert values(mn.evaluate(live, words))["morph_f1"] == 1
    assert mn.evaluate(wordpiece, gold(tmp_path, "xy\tx+y"))["flagged"].all()


def test_identifiers_are_mined_by_frequency_then_alphabet():
    code = "getUser getUser HTTPServer utf8Text __init__ _a__b_ max-width n-1 0xFF größeWert plain"
    found = mn.mine_identifiers({"code": [f"{code} {'a_' * 33}"]}).to_polars()["morphs"].to_list()
    expected = [["get", "User"], ["HTTP", "Server"], ["_a", "__b_"], ["max", "-width"]]
    assert found == [*expected, ["utf8", "Text"]]
    assert len(mn.mine_identifiers({"code": [code]}, count=2)) == 2


@pytest.mark.parametrize(
    ("merges", "f1"),
    [
        ([("a", "b"), ("c", "d")], 1),  # _|ab|_|_|cd|_
        ([("a", "b"), ("c", "d"), ("ab", "_"), ("_", "cd")], 1),  # _|ab_|_cd|_
        ([("a", "b")], 2 / 3),  # and c|d
        ([("a", "b"), ("ab", "_"), ("ab_", "_"), ("ab__", "c")], 0),  # _|ab__c|d|_
    ],
)
def test_cuts_at_delimiters_count_once(merges, f1):
    names = mn.mine_identifiers({"code": ["_ab__cd_"]})
    found = values(mn.evaluate(byte_tokenizer("t", *merges), names))
    assert found["identifier_f1"] == pytest.approx(f1)


@pytest.mark.slow
def test_the_starter_lexicon_is_labelled_and_apart_from_its_test_words(small_text):
    test, lexicon = mn.read_morphology(), mn.read_morphology(split="train")
    assert len(lexicon.without(test)) == len(lexicon) > len(test) > 100
    with pytest.warns(mn.Notice, match="model-labelled"):
        tokenizer = mn.train(small_text, "morpheme_bpe", 600)
    assert set(mn.evaluate(tokenizer, test)["dataset"]) == {"starter (model-labelled)"}
    with pytest.warns(mn.Notice, match=f"{len(lexicon)} of {len(lexicon)} test words"):
        mn.evaluate(tokenizer, lexicon)


def test_metrics_need_their_kind_of_data():
    with pytest.raises(mn.InputError, match="need read_morphology"):
        mn.evaluate(byte_tokenizer("t"), {"en": ["a"]}, metrics=["morph_f1"])


@pytest.mark.slow
def test_published_counts_and_gpt2(shared, outside):
    with pytest.warns(mn.Notice, match=" in spa.test"):
        lists = mn.read_morphology(shared / "morph")
    results = mn.evaluate(outside("gpt2"), lists, metrics="morph_f1")
    headline = results.filter(dataset="sigmorphon2022")
    counts = {"eng_Latn": 40_455, "fra_Latn": 6_299, "hun_Latn": 61_213, "spa_Latn": 10_129}
    assert dict(headline.select("language", "n").rows()) == counts
    assert round(headline.filter(language="eng_Latn")["value"].item(), 3) == 0.246
    inferred = results.filter(dataset="unimorph (inferred)")["language"].to_list()
    assert inferred == ["ben_Beng", "guj_Gujr", "hin_Deva", "kan_Knda"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Left out the entries")
def test_morph_f1_equals_a_count_of_byte_offsets(shared, outside):
    path, scores = shared / "morph" / "sigmorphon2022" / "fra.test.tsv.xz", []

    def cuts(parts):
        return {len(b"".join(parts[:n])) for n in range(1, len(parts))}

    for line in lzma.decompress(path.read_bytes()).splitlines():
        word, morphs, _ = line.split(b"\t")
        if morphs.replace(b" @@", b"") == word:
            ours, true = cuts(outside("gpt2").tokens(word.decode())), cuts(morphs.split(b" @@"))
            scores.append(2 * len(ours & true) / (len(ours) + len(true)) if ours | true else 1)
    found = values(mn.evaluate(outside("gpt2"), mn.read_morphology(path)))
    assert found["morph_f1"] == pytest.approx(sum(scores) / len(scores))
