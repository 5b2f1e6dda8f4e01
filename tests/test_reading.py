import bz2
import csv
import gzip
import io
import json
import lzma
import re
import shutil
import warnings
from pathlib import Path

import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from samples import byte_tokenizer
from xopen import zstd

import mutant_nb as mn
from mutant_nb.corpus.datasets import open_data
from mutant_nb.corpus.formats import ReadOptions, read_file
from mutant_nb.corpus.languages import label, language_name, scheduled_and_english
from mutant_nb.runtime import text

LINES = ["हिन्दी भाषा", "NA", "007", 'वह बोला, "ठीक; है"']
TEXT = "\n".join(LINES) + "\n"
JSONL = "".join(json.dumps({"id": n, "text": line}) + "\n" for n, line in enumerate(LINES))
QUOTED = ['"' + line.replace('"', '""') + '"' for line in LINES]


def delimited(delimiter, header=("id", "text")):
    rows = [header, *(("1", text) for text in QUOTED)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def rows(source, *arguments, **options):
    return mn.read_corpus(source, *arguments, **options).to_polars().rows()


SAME = {
    "hi.txt": TEXT,
    "hin.txt": "\ufeff" + TEXT,
    "Hindi.TXT": TEXT.replace("\n", "\r\n"),
    "hin_Deva.devtest": TEXT.replace("\n", "\r"),
    "hi/news.txt": "\n \n" + TEXT.replace("\n", "\n\n"),
    "hi-IN.txt": TEXT.rstrip(),
    "train.hi": TEXT.encode("utf-16"),
    "news.hi.txt": b"\xfe\xff" + TEXT.encode("utf-16-be"),
    "hi.txt.gz": gzip.compress(TEXT.encode()),
    "hi.TXT.XZ": lzma.compress(TEXT.encode()),
    "hi.bz2": bz2.compress(TEXT.encode()),
    "hi.jsonl.zst": zstd.compress(JSONL.encode()),
    "hi.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "hi.json": json.dumps(LINES, indent=2),
    "hin.json": json.dumps([{"Sentence": line} for line in LINES]),
    "hindi.json": JSONL,
    "hi/columns.json": json.dumps({"id": [1, 2, 3, 4], "text": LINES}),
    "hi/wrapped.json": json.dumps({"version": 1, "data": [{"text": line} for line in LINES]}),
    "by-language.json": json.dumps({"hi": LINES}),
    "hi.csv": delimited(","),
    "hin.csv": "My corpus;\n\n" + delimited(";", ("ID", " Text ")),
    "hindi.csv": delimited(", "),
    "hi/titled.csv": "Content\n" + delimited(";"),
    "hi/titled-too.csv": "Hindi news, text\n" + delimited(","),
    "named.json": json.dumps({"language": "hi", "text": LINES}),
    "hi.txt.bak": TEXT,
    "hi.jsonl.zstd": zstd.compress(JSONL.encode()),
    "hi.pzstd.zst": b"P*M\x18\4\0\0\0size" + zstd.compress(TEXT.encode()),
    "hi.unpacked.gz": TEXT,
    "hi.jsonl.1": JSONL,
    "hi.jl": JSONL,
    "hi.json.txt": json.dumps(LINES),
    "hi/AA/wiki_00": JSONL.encode("utf-16"),
    "hi/AB/wiki_01": f'<doc id="1" url="u" title="t">\n{TEXT}\n</doc>\n',
    "hi.conllu": "".join(f"# sent_id = 1\n# text = {t}\n1" + "\t_" * 9 + "\n\n" for t in LINES),
    "hi.csv.1": delimited(","),
    "hi/pandas.json": json.dumps({"id": dict(enumerate("abcd")), "text": dict(enumerate(LINES))}),
    "hi/likely.jsonl": "".join(json.dumps({"lang": ["hi", "mr"], "text": t}) + "\n" for t in LINES),
    "hi/quoted.tsv": delimited("\t", ('"id"', '"text"')),
    "hi.tsv": "id\ttext\n" + "".join(f"1\t{line}\n" for line in LINES),
    "all.csv": delimited(",", ("lang", "text")).replace("1,", "hi,"),
    "all.jsonl": "".join(json.dumps({"language": "Hindi", "text": t}) + "\n" for t in LINES),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_clean_result(tmp_path, name):
    path = write(tmp_path, name, SAME[name])
    write(tmp_path, ".DS_Store", b"\0\0\0\1Bud1")
    write(tmp_path, ".ipynb_checkpoints/hi-checkpoint.txt", "old")
    assert rows(tmp_path) == rows(path) == [("hin_Deva", line) for line in LINES]


def test_parquet_frames_and_dictionaries(tmp_path):
    frame = pl.DataFrame({"lang": "hi", "text": LINES})
    frame.write_parquet(tmp_path / "a[1].parquet")
    expected = [("hin_Deva", line) for line in LINES]
    assert rows(tmp_path) == rows(frame) == rows({"hi": LINES}) == expected


def test_source_files_are_whole_documents_of_code(tmp_path):
    write(tmp_path, "hi/a.PY", "def f():\r\n\r\n    pass\r\n")
    write(tmp_path, "code.jsonl", '{"text": "x := 1", "lang": "Go"}')
    assert rows(tmp_path) == [("code", "x := 1"), ("code", "def f():\n\n    pass\n")]


def test_quotes_in_tables(tmp_path):
    assert rows(write(tmp_path, "en.csv", 'text\r\n"a\r\nb"\r\n')) == [("eng_Latn", "a\nb")]
    plain = write(tmp_path, "en.tsv", 'id\ttext\n1\t"No," he said\n2\tnext\n')
    assert mn.read_corpus(plain).texts("en").to_list() == ['"No," he said', "next"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        *[("ne", "npi_Deva"), ("Oriya", "ory_Orya"), ("gom_Deva", "kok_Deva")],
        *[("ks_Deva", "kas_Deva"), ("zho_Hans", "cmn_Hans"), ("zh-TW", "cmn_Hant")],
        *[("de", "deu_Latn"), ("fr", "fra_Latn"), ("es", "spa_Latn"), ("el", "ell_Grek")],
        *[("ja", "jpn_Jpan"), ("my", "mya_Mymr"), ("ka", "kat_Geor"), ("nl", "nld_Latn")],
        *[("arz_Arab", "arz_Arab"), ("pes_Arab", "pes_Arab"), ("nan", "nan")],
        *[("sc", "srd_Latn"), ("fa", "pes_Arab"), ("fas_Arab", "pes_Arab"), ("ps", "pbt_Arab")],
        *[("tl", "tgl_Latn"), ("ekk_Latn", "est_Latn"), ("quz_Latn", "quz_Latn")],
        *[("Hindi.", "hin_Deva"), ("ｈｉ", "hin_Deva")],
        *[("dev", "dev"), ("news", "news"), ("my_data", "my_data")],
    ],
)
def test_language_names(name, code):
    assert label(name) == code


def test_a_name_that_is_no_language_stays(tmp_path):
    write(tmp_path, "news.txt", "a")
    write(tmp_path, "blogs/one.txt", "b")
    with pytest.warns(mn.Notice, match="has the label '(blogs|news)'.*as_language="):
        assert rows(tmp_path) == [("blogs", "b"), ("news", "a")]
    assert language_name("kas_Deva") == "Kashmiri (Devanagari)"


def test_choosing_languages(tmp_path):
    write(tmp_path, "hi.txt", "क")
    write(tmp_path, "ta.txt", "த")
    assert rows(tmp_path, ["Tamil"]) == [("tam_Taml", "த")]
    with pytest.raises(mn.InputError, match="Did you mean 'hindi'"):
        rows(tmp_path, ["hindee"])
    with pytest.raises(mn.InputError, match="no text in tel_Telu"):
        rows(tmp_path, ["te"])


def test_a_language_column_is_heeded_when_choosing(tmp_path):
    write(tmp_path, "en.jsonl", '{"text": "a"}\n{"text": "क", "lang": "hi"}')
    write(tmp_path, "ta.txt", b"never opened \xff")
    assert rows(tmp_path, ["hi"]) == [("hin_Deva", "क")]
    with pytest.raises(mn.InputError, match="No language was chosen"):
        rows(tmp_path, [])


def test_stray_quotes_do_not_join_tsv_rows(tmp_path):
    path = write(tmp_path, "en.tsv", 'id\ttext\n1\t"Hello he said\n2\tand left."\n')
    assert mn.read_corpus(path).texts("en").to_list() == ['"Hello he said', 'and left."']


def test_czech_is_not_c_sharp(tmp_path):
    assert rows(write(tmp_path, "train.cs", "a\nb")) == [("ces_Latn", "a"), ("ces_Latn", "b")]


def test_our_own_outputs_are_not_text(tmp_path):
    write(tmp_path, "en.txt", "ab ab")
    tokenizer = mn.train(tmp_path, "bpe_frequency", 257)
    tokenizer.save(tmp_path / "ours")
    for name in ("results.csv", "results.parquet"):
        mn.save_results(mn.evaluate(tokenizer, {"en": ["b"]}), tmp_path / name)
    assert rows(tmp_path) == [("eng_Latn", "ab ab")]


def test_a_test_folder_is_tested_and_never_trained_on(tmp_path):
    write(tmp_path, "train/hi.txt", "क")
    write(tmp_path, "test/hi.txt", "ख")
    data = open_data(tmp_path, None, ReadOptions())
    assert [rows(part) for part in (data.train, *data.tests)] == [[("hin_Deva", t)] for t in "कख"]
    with pytest.raises(mn.InputError, match="must stay apart"):
        rows(tmp_path)


@pytest.mark.parametrize("hindi", ["१\n२\n\n४", "१\n२\n३\n४", "१\n२\n३\n\n"])
def test_blanks_that_shift_parallel_lines(tmp_path, hindi):
    write(tmp_path, "parallel/set/en.txt", "1\n\n3\n4")
    write(tmp_path, "parallel/set/hi.txt", hindi)
    with pytest.raises(mn.InputError, match=r"en\.txt and .*hi\.txt: line 2 is blank in only one"):
        mn.read_corpus(tmp_path / "parallel" / "set")
    assert not mn.read_corpus(tmp_path / "parallel" / "set", parallel=False).parallel


def test_only_newlines_end_a_line(tmp_path):
    line = "a\u2028b\x85c\x0cd\0e"
    assert rows(write(tmp_path, "en.txt", line + "\n")) == [("eng_Latn", line)]
    letters = write(tmp_path, "en.txt", "a\nb\nc\nd\n")
    assert len(rows(letters)) == 4


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("hi.txt", "हिन्दी भाषा\n".encode("utf-16-le"), "UTF-16 without"),
        ("hi.txt", "रामायण".encode("utf-16-le"), "UTF-16 without"),
        ("hi.txt", "भारत देश".encode("utf-16-be"), "utf-16-be"),
        ("hi.txt", b"%PDF-1.4\nplain enough", "a PDF"),
        ("hi.txt", bytes(range(256)) * 2, "binary"),
        ("hi.txt", " \n\n", "no text found"),
        ("hi.csv", "a;b\n1;2\n", "'a', 'b'"),
        ("hi.jsonl", '{"a": "x", "b": "y"}', "'a', 'b'"),
        ("hi.csv", "id,kind,review\n1,article,Good\n", "'id', 'kind', 'review'"),
        ("hi.csv", "review,emotion\nGood,content\n", "'review', 'emotion'"),
        ("hi.csv", "1,article,First story\n2,blog,Next\n", "no text column"),
        ("hi.csv", "Post Title,Type\nFirst story,article\nNext,blog\n", "'Post Title', 'Type'"),
        ("hi.csv", "शीर्षक,प्रकार\nकथा 1,blog\nकथा,text\nकविता,blog\n", "'शीर्षक'"),
        ("hi.tsv", "First story\tarticle\nThe next\tblog\n", "no text column"),
        ("hi.txt", "<!DOCTYPE html>\n<p>Not found", "web page"),
        ("hi.txt", TEXT.encode("utf-16") + TEXT.encode() * 2, "line 5.*added to UTF-16"),
        ("hi.tmx", '<?xml version="1.0"?>\n<tmx version="1.4">', "TMX"),
        ("hi.txt", '<?xml version="1.0"?>\n<text>a</text>'.encode("utf-16"), "XML"),
        ("hi.html", "<p>नाव</p>", "HTML"),
        ("hi.srt", "1\n00:00:01,000 --> 00:00:02,000\nनाव", "subtitles"),
        ("hi.wet", "WARC/1.0\r\nWARC-Type: warcinfo", "WARC"),
        ("hi.conllu", "1" + "\t_" * 9 + "\n", "CoNLL-U"),
        ("hi.txt", TEXT.encode() * 200 + "भारत देश\n".encode("utf-16-le"), "line 801.*UTF-16"),
        ("en.txt", b"A boat.\n" * 900 + "The river\r\n".encode("utf-16-be"), "UTF-16"),
        ("hi.jsonl", '{"review": "x", "tags": ["a", "b"]}', "'review', 'tags'"),
        ("hi.csv", "Exported,today\nauthor,text\nMe,One\n", "blank row under any title"),
        ("hi.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("hi.txt.xz", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("hi.csv", "code,name,review\nhi,a,b\n", "'review'"),
        ("hi.json", '[\n"a",\n"b" "c"]', "line 3"),
        ("hi.json", "[" * 100_000, "nested"),
        ("hi.parquet", b"PAR1", "Parquet"),
        ("en.tsv", 'id\ttext\n1\t"def f():\n\treturn 1"\n2\tNext\n', "line 2: this is one cell or"),
        ("a.csv", "en,id,hi\nA boat,Perahu,नाव\n", "'id' may or may not.*'ind_Latn'"),
        ("a.csv", "en,cat\nA boat,travel\n", "'cat' may or may not"),
        ("a.csv", "src,ref,mt\nA boat,Ein Boot,Das Boot\n", "no text column"),
        ("en.json", '{"data": [{"text": "a"}], "test": [{"text": "b"}]}', "'data', 'test'"),
        ("en.csv", "text,content,body\na,,\n,,lost\n", "row 2: its text is in 'body'"),
        ("en.jsonl", '{"text": "a"}\n{"text": "", "content": "", "body": "b"}', "line 2.*'body'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_refusals_name_the_file_and_cause(tmp_path, name, content, cause):
    with pytest.raises(mn.InputError, match=f"{name}.*{cause}"):
        rows(write(tmp_path, name, content))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("en.txt", b"one\ncaf\xe9\ntwo\n", "line 2: not UTF-8 (byte 0xE9)"),
        ("en.jsonl", '{"text": "one"}\n{"text": \n{"text": "two"}', "line 2: not valid JSON"),
        ("en.jsonl", '{"text"\n{"text": "one"}\n{"text": "two"}', "line 1: not valid JSON"),
        ("en.jsonl", '"one"\n\n{"text": "\\ud83d"}\n"two"', "line 3: a lone surrogate"),
        ("en.jsonl", '{"text": "one"}\n{"text": 7}\n{"text": "two"}', "line 2: no text"),
        ("en.csv", "text\none\na,b\ntwo\n", "line 3: 2 fields"),
        ("en.csv", "id,text,notes\n1,one,\n2,Hello, world,\n3,two,\n", "line 3: 4 fields"),
        ("en.csv", "text,id\none,1\nshort\ntwo,2\n", "line 3: 1 field"),
        ("en.csv", 'id,text\n1,one\n2,"a" b\n3,two\n', "line 3: a quotation mark"),
        ("en.jsonl", '{"text": "one"}\n{"text": null, "content": "a"}\n"two"', "line 2: its text"),
        ("en.csv", "text,content\none,\n,a\ntwo,b\n", "row 2: its text is in 'content'"),
        ("en.csv", 'text\none\n"open\ntwo\n', "line 3: a quotation mark"),
        ("en.txt.gz", gzip.compress(b"one\ntwo\nthr")[:-8], "line 3: the archive is truncated"),
    ],
    ids=range(13),
)
def test_bad_lines_stop_or_are_counted(tmp_path, name, content, cause):
    path = write(tmp_path, name, content)
    with pytest.raises(mn.InputError, match=f"{name}, {re.escape(cause)}.*skip_bad_lines"):
        rows(path)
    with pytest.warns(mn.Notice, match="skipped 1 bad line"):
        assert rows(path, skip_bad_lines=True) == [("eng_Latn", "one"), ("eng_Latn", "two")]


@pytest.mark.parametrize("compress", [lzma.compress, bz2.compress, zstd.compress])
def test_truncated_archives(tmp_path, compress):
    with pytest.raises(mn.InputError, match="truncated"):
        rows(write(tmp_path, "hi.txt.xz", compress(TEXT.encode() * 50)[:-12]))


def test_a_named_encoding(tmp_path):
    assert rows(write(tmp_path, "fr.txt", b"caf\xe9"), encoding="cp1252") == [("fra_Latn", "café")]


@given(st.binary(max_size=60), st.sampled_from(["txt", "csv", "tsv", "json", "jsonl", "parquet"]))
def test_any_bytes_are_read_or_refused(tmp_path, content, kind):
    try:
        corpus = mn.read_corpus(write(tmp_path, f"en.{kind}", content))
    except mn.InputError as error:
        assert f"en.{kind}" in str(error)
    else:
        assert len(corpus) > 0


def test_text_is_parallel_only_where_the_user_or_the_folder_says_so(tmp_path):
    for folder in ("news", "parallel", "parallel/set"):
        for code, word in {"en": "boat", "hi": "नाव"}.items():
            write(tmp_path, f"{folder}/{code}.txt", f"{word}\n" * 10)
    assert "premium" not in mn.evaluate(byte_tokenizer(), tmp_path / "news")["metric"]
    assert mn.read_corpus(tmp_path / "news", parallel=True).parallel
    for source in ("parallel/set", "parallel/*.txt"):
        assert mn.read_corpus(tmp_path / source).parallel


def test_a_table_with_a_column_for_each_language_is_parallel(tmp_path):
    table = pl.DataFrame({"id": [1, 2], "en": ["A boat", "A, b"], "Hindi": ["नाव", "क, ख"]})
    table.write_csv(tmp_path / "a.csv")
    table.write_csv(tmp_path / "a.tsv", separator="\t")
    table.write_parquet(tmp_path / "a.parquet")
    table.write_ndjson(tmp_path / "a.jsonl")
    for source in (*tmp_path.iterdir(), table):
        corpus = mn.read_corpus(source)
        assert corpus.parallel and corpus.texts("en").to_list() == ["A boat", "A, b"]
        assert rows(source, ["hi"]) == [("hin_Deva", "नाव"), ("hin_Deva", "क, ख")]


def test_a_data_folder_holds_out_what_has_no_parallel_text(tmp_path):
    lines = [f"{n}" for n in range(500)]
    write(tmp_path, "train/en.txt", "\n".join(f"{line}!" for line in lines))
    write(tmp_path, "train/doi.txt", "\n".join(lines + lines))
    write(tmp_path, "parallel/set/en.txt", "test")
    data = open_data(tmp_path, None, ReadOptions())
    kept, held = set(data.train.texts("doi")), set(data.tests[1].texts("doi"))
    assert [test.languages for test in data.tests] == [["eng_Latn"], ["doi_Deva"]]
    assert len(data.train.texts("en")) == 500
    assert kept | held == set(lines) and not kept & held and 30 < len(held) < 70
    with pytest.raises(mn.InputError, match="must stay apart"):
        mn.read_corpus(tmp_path)


@pytest.mark.slow
def test_the_starter_trains_and_tests_every_scheduled_language():
    data = open_data(None, None, ReadOptions())
    tested = {code for test in data.tests for code in test.languages}
    assert {*scheduled_and_english(), "code"} <= tested & set(data.train.languages)
    assert len(scheduled_and_english()) == 23
    trained_on = set(data.train.to_polars()["text"])
    assert not any(trained_on & set(test.to_polars()["text"]) for test in data.tests)


def test_a_code_wins_over_a_language_of_that_name():
    assert mn.read_corpus({"ga": ["Dia duit"]}).languages == ["gle_Latn"]


def test_gold_lists_are_not_taken_for_training_text(tmp_path):
    (tmp_path / "morph").mkdir()
    (tmp_path / "morph" / "eng.tsv").write_text("unkind\tun+kind\n")
    with pytest.raises(mn.InputError, match="gold lists only"):
        open_data(tmp_path, None, ReadOptions())


@pytest.mark.parametrize(
    ("name", "form"), [("hi.txt", "{}"), ("hi.jsonl", '{{"text": "{}"}}'), ("hi.csv", '"{}"')]
)
def test_a_file_read_in_parts_keeps_its_text_and_line_numbers(tmp_path, monkeypatch, name, form):
    monkeypatch.setattr(text, "PART_BYTES", 300)
    lines = [f"पंक्ति {number}" + "!" * 900 * (number == 70) for number in range(300)]
    written = [b"text" * name.endswith("csv"), *(form.format(line).encode() for line in lines)]
    path = write(tmp_path, name, b"\xef\xbb\xbf" + b"\r\n".join(written))
    assert len(list(read_file(path, ReadOptions()))) > 5 or "json" in name
    assert mn.read_corpus(path).texts("hi").to_list() == lines
    write(tmp_path, name, b"\n".join([*written[:250], b"\xe9", *written[250:]]))
    with pytest.raises(mn.InputError, match="line 251: not UTF-8"):
        mn.read_corpus(path)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id,type,text\n1,article,First story\n2,blog,Next\n", ["First story", "Next"]),
        ("text,emotion\nI am glad,content\nNo,sad\n", ["I am glad", "No"]),
        ("text,my label\nglad,content\nNo,sad\n", ["glad", "No"]),
        (",text\n0,content\n1,body\n", ["content", "body"]),
        ("kind;content\ntext;One\ndocument;Two\n", ["One", "Two"]),
        ("text\ncontent\nbody\n", ["content", "body"]),
        ("Content,,\nFrom the web,,\n,,\nid,text,label\n1,One,article\n", ["One"]),
        ("Exported,2026-01-05\nid,text\n1,One\n", ["One"]),
        ("Post Title,Content\nA boat,It floats\n", ["It floats"]),
        ('My report\n""\ntext\nOne\n\ntext\n', ["One", "text"]),
        ("# Exported today\nsep=,\ntext\n# One\n", ["# One"]),
        ("Exported,today\n,\nauthor,text\nMe,One\n", ["One"]),
    ],
)
def test_a_cell_that_spells_a_columns_name_is_no_header(tmp_path, content, texts):
    assert mn.read_corpus(write(tmp_path, "en.csv", content)).texts("en").to_list() == texts


SPEECH = ['"Come in."', '"It is late,', "and dark,", 'so stay."', '"No," he said', '"', "Plain"]


@pytest.mark.parametrize("row", ["{}", "1\t{}", "{}\t1", "1\t{}\ten"])
def test_unquoted_tsv_keeps_its_quotes(tmp_path, row):
    header = row.format("text").replace("1", "id").replace("en", "lang")
    path = write(tmp_path, "en.tsv", "\n".join([header, *map(row.format, SPEECH)]))
    assert mn.read_corpus(path).texts("en").to_list() == SPEECH


CELLS = st.lists(st.sampled_from([*'a ,;"\t\n', "text"]), max_size=6).map("".join)


@given(st.lists(CELLS, max_size=5), st.sampled_from(",;\t"), st.sampled_from([0, 1]))
def test_what_pythons_csv_writes_is_read_back(tmp_path, cells, delimiter, quoting):
    # In TSV, a cell that holds whole rows cannot be told from those rows.
    assume(delimiter != "\t" or quoting or not any("\n" in cell and "\t" in cell for cell in cells))
    texts, buffer = ["a", *filter(str.strip, cells)], io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows(
        [("id", "text"), *enumerate(texts)]
    )
    path = write(tmp_path, "en.tsv" if delimiter == "\t" else "en.csv", buffer.getvalue())
    assert mn.read_corpus(path).texts("en").to_list() == texts


@pytest.mark.parametrize(
    "record",
    [
        {"id": "a", "messages": [{"role": "user", "content": t} for t in ("Hello", "Good day")]},
        {"conversations": ["Hello", "Good day"]},
        {"conversations": [{"from": "human", "value": t} for t in ("Hello", "Good day")]},
        {
            "prompt": "Hi",
            "messages": [{"content": "Hello"}, {"content": None}, {"content": "Good day"}],
        },
        {"messages": [{"content": [{"type": "text", "text": t}]} for t in ("Hello", "Good day")]},
    ],
)
def test_conversations_give_their_turns(tmp_path, record):
    pl.DataFrame([record]).write_parquet(tmp_path / "en.parquet")
    write(tmp_path, "en.jsonl", f"{json.dumps(record)}\n" * 2)
    write(tmp_path, "en.json", json.dumps([record], indent=1))
    write(tmp_path, "eng.json", json.dumps(record))
    assert rows(tmp_path) == [("eng_Latn", "Hello"), ("eng_Latn", "Good day")] * 5


def test_translations_are_parallel_text(tmp_path):
    pairs = [{"translation": {"ta": f"படகு {n}", "hi": f"नाव {n}"}, "id": "a"} for n in range(3)]
    pl.DataFrame(pairs).write_parquet(write(tmp_path, "hi-ta/train-00000-of-00001.parquet", ""))
    lines = write(tmp_path, "pairs.jsonl", "\n".join(map(json.dumps, pairs)))
    for source in (tmp_path / "hi-ta", lines, pairs):
        corpus = mn.read_corpus(source)
        assert corpus.parallel and corpus.languages == ["hin_Deva", "tam_Taml"]
        assert corpus.texts("hi").to_list() == ["नाव 0", "नाव 1", "नाव 2"]
    with pytest.warns(mn.Notice, match="lack a side"):
        assert not mn.read_corpus([*pairs, {"translation": {"hi": "क", "ta": None}}]).parallel


@pytest.mark.parametrize(
    "name",
    [
        *("hi.txt.md5", "hi.txt:Zone.Identifier", "hi.txt\uf03aZone.Identifier", "SHA256SUMS"),
        *("OpenSubtitles.en-hi.ids", "hi_sha256.txt", "checksum.sha256", "en-hi.xml.gz"),
        *("hi.txt.crdownload", "_SUCCESS", "dataset_infos.json"),
    ],
)
def test_files_that_only_accompany_the_text_are_left_out(tmp_path, name):
    write(tmp_path, "hi.txt", "नाव")
    write(tmp_path, name, "0123456789abcdef")
    for source in (tmp_path, tmp_path / "*"):
        with pytest.warns(mn.Notice, match=f"left out 1 file.*{re.escape(name)}"):
            assert rows(source) == [("hin_Deva", "नाव")]


def test_text_stays_visible_beside_what_was_saved_into_its_folder(tmp_path):
    write(tmp_path, "hi/news.txt", "नाव नाव")
    mn.train(tmp_path, "bpe_frequency", 257).save(tmp_path / "hi")
    for name in (".mutant-nb", "index.html", "mixes.csv", "details/report.json"):
        write(tmp_path / "hi", name, "a,format_version")
    assert rows(tmp_path) == rows(tmp_path / "hi") == [("hin_Deva", "नाव नाव")]


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "cp1251", "utf-16-le"])
def test_an_encoding_that_garbles_a_neighbour_is_said(tmp_path, encoding):
    word = "дом" if encoding == "cp1251" else "señor"
    write(tmp_path, "old.txt", f"{word}\n".encode(encoding))
    neighbour = write(tmp_path, "new.txt", "el año próximo")
    with pytest.raises(mn.InputError, match=r"Save it as UTF-8. Or read it alone"):
        rows(tmp_path, as_language="es")
    assert rows(tmp_path / "old.txt", encoding=encoding, as_language="es") == [("spa_Latn", word)]
    with pytest.raises(mn.InputError, match=f"{neighbour}: this is UTF-8, which.*garble"):
        rows(tmp_path, encoding=encoding, as_language="es")


@pytest.mark.parametrize("name", ["a.jsonl", "en.jsonl"])
def test_a_language_after_a_long_text_is_heeded_when_choosing(tmp_path, name, recwarn):
    write(tmp_path, name, json.dumps({"text": "नाव " * 9000, "language": "hi"}))
    write(tmp_path, "hi.txt", "नदी")
    assert len(rows(tmp_path, ["hi"])) == 2


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("en.jsonl", '{"source": "Ein Boot", "target": "A boat"}', "target"),
        ("en.json", '{"lines": ["A boat"], "poems": ["A river"]}', "lines"),
        ("en.json", '{"train": [{"text": "A boat"}], "test": []}', "train"),
        ("en.json", '{"id": [1], "review": ["A boat"]}', "review"),
        ("en.csv", "review\nA boat", "review"),
    ],
)
def test_no_column_is_guessed_and_the_option_works(tmp_path, name, content, column):
    with pytest.raises(mn.InputError, match=f"'{column}'.*text_column="):
        rows(write(tmp_path, name, content))
    assert rows(tmp_path / name, text_column=column) == [("eng_Latn", "A boat")]


def test_tabs_in_plain_text_are_said(tmp_path):
    with pytest.warns(mn.Notice, match="every line has tabs"):
        assert len(rows(write(tmp_path, "en.txt", "1\tA boat\n2\tA river\n3\tAn oar\n"))) == 3


@pytest.mark.parametrize("short", ["2", "2\tb\n3"])
def test_a_stray_quote_and_a_short_row_join_no_rows(tmp_path, short):
    with pytest.raises(mn.InputError, match="1 field where the header has 2"):
        rows(write(tmp_path, "en.tsv", f'id\ttext\n1\t"Hello\n{short}\n4\tbye"\n'))


ODD = [
    *('{"text": 7}', '{"text": ["a"]}', '{"text": "\\ud83d"}', '{"text": null}', '{"a": "b"}', "{"),
    *(
        '{"text": "", "body": "b"}',
        '{"text": "b", "lang": "de"}',
        '{"text": "b", "Language": "de"}',
        '"bare"',
        '{"text": "x^", "a": NaN}',
    ),
]


@pytest.mark.parametrize("odd", ODD)
def test_a_record_in_bulk_is_read_as_it_is_alone(tmp_path, odd):
    def outcome(before):
        path = write(tmp_path, "en.jsonl", '{"text": "a"}\n' * before + f'{odd}\n{{"text": "z"}}')
        try:
            return [row for row in rows(path) if row[1] != "a"]
        except mn.InputError as error:
            assert f"line {before + 1}: " in str(error)
            return None

    assert outcome(4_000) == outcome(1)


@given(st.text('a,"\n \t', max_size=14), st.sampled_from(",\t"))
def test_polars_reads_a_table_only_where_python_would_agree(tmp_path, body, mark):
    def outcome():
        try:
            return rows(write(tmp_path, "en.csv", f"id{mark}text\n1{mark}x^\n{body}"))
        except mn.InputError as error:
            return str(error)

    in_bulk = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mutant_nb.runtime.delimited.Table._in_bulk", lambda *_: None)
        assert in_bulk == outcome()


def test_a_row_may_span_the_parts_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PART_BYTES", 50)
    texts = [f'line, "{n}"\n' * (n % 9) + "end" for n in range(60)]
    pl.DataFrame({"id": range(60), "text": texts}).write_csv(tmp_path / "en.csv")
    assert mn.read_corpus(tmp_path).texts("en").to_list() == texts


def test_a_folder_of_text_beside_an_older_report_or_shards_is_read(tmp_path):
    fixtures = Path(__file__).with_name("fixtures") / "format-2"
    shutil.copytree(fixtures / "report", tmp_path, dirs_exist_ok=True)
    shutil.copytree(fixtures / "shards", tmp_path / "shards")
    write(tmp_path, "training/hi.txt", "नाव")
    with warnings.catch_warnings(action="ignore"):  # of any pages that are left out
        assert rows(tmp_path) == [("hin_Deva", "नाव")]


def test_several_data_folders_pool_their_text_and_set_romanised_text_apart(tmp_path):
    files = {"a/train/hi": "एक", "a/test/hi": "दो", "b/train/hi": "तीन", "b/train/hin_Latn": "ek"}
    files |= {"b/test/hin_Latn": "do", "b/test/hi": "चार", "b/test/fr": "deux"}
    files |= {"c/test/hi": "पाँच"}
    for name, content in files.items():
        (path := tmp_path / f"{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    data = open_data([tmp_path / name for name in "abac"], None, ReadOptions())
    assert data.train.texts("hin_Deva").to_list() == ["एक", "तीन"]
    assert [(test.name, test.languages) for test in data.tests] == [
        ("test", ["hin_Deva"]),
        ("b/test", ["fra_Latn", "hin_Deva"]),
        ("b/test, romanised", ["hin_Latn"]),
        ("c/test", ["hin_Deva"]),
    ]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("en.csv", "content,type,\nOne,news,\nTwo,text,url\nThree,a,\n", ["One", "Two", "Three"]),
        ("a.csv", "id,en,it\n1,One,Uno\n", ["One"]),
        ("a.json", '{"language": ["en"], "data": ["One"]}', ["One"]),
        ("en.json", '{"text": ["a b", "c"], "script": true}', ["a b", "c"]),
        (
            "en.jsonl",
            '{"messages": [{"content": ["a", "b"]}, {"content": {"text": "c"}}]}',
            [*"abc"],
        ),
        ("en.conllu", f"# text = {'a' * 5000}\n1" + "\t_" * 9 + "\n", ["a" * 5000]),
    ],
    ids=range(6),
)
def test_unusual_layouts_lose_no_text(tmp_path, name, content, texts):
    assert mn.read_corpus(write(tmp_path, name, content)).texts("en").to_list() == texts


def test_a_column_that_is_asked_for_marks_the_header(tmp_path):
    path = write(tmp_path, "en.csv", "Review Title,Body\nGreat phone,Excellent\n")
    assert mn.read_corpus(path, text_column="body").texts("en").to_list() == ["Excellent"]


@pytest.mark.parametrize("size", range(20, 44))
def test_a_part_may_end_within_a_quoted_tsv_cell(tmp_path, monkeypatch, size):
    monkeypatch.setattr(text, "PART_BYTES", size)
    path = write(tmp_path, "en.tsv", 'id\ttext\n1\tOne\n2\t"first\nand the second line"\n3\tEnd\n')
    assert mn.read_corpus(path).texts("en").to_list() == [
        "One",
        "first\nand the second line",
        "End",
    ]


@pytest.mark.parametrize(
    ("ending", "english", "hindi"),
    [
        ("txt", "a\nb\nc\n", "क\n\nग\nच\n"),
        ("csv", 'text\na\nb\n""\n', 'text\nक\n""\nग\n'),
        ("jsonl", '"a"\n"b"\n{\n', '"क"\n"ख\n"ग"\n'),
    ],
)
def test_a_blank_or_skipped_row_shifts_no_translation(tmp_path, ending, english, hindi):
    write(tmp_path, f"en.{ending}", english), write(tmp_path, f"hi.{ending}", hindi)
    with pytest.raises(mn.InputError, match=r"line 2 is blank in only one|not valid JSON"):
        mn.read_corpus(tmp_path, parallel=True, skip_bad_lines=True)


def test_portuguese_is_no_checkpoint_and_a_wikipedia_names_its_language(tmp_path):
    write(tmp_path, "europarl.pt-en.pt", "Um barco"), write(tmp_path, "itwiki/a.txt", "Una barca")
    assert sorted(rows(tmp_path)) == [("ita_Latn", "Una barca"), ("por_Latn", "Um barco")]
