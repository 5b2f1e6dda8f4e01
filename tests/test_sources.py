"""Text that people already hold in Python: frames, data sets, lists and dictionaries."""

import gzip

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_reading import rows, write

import mutant_nb as mn
from mutant_nb.corpus.formats import ReadOptions, read_file

COLUMNS = {"id": ["a1", "a2", "a3"], "text": ["नाव", None, "boat"], "language": ["hi", "hi", "en"]}
BOTH = [("eng_Latn", "boat"), ("hin_Deva", "नाव")]
TAMIL = [("tam_Taml", "படகு"), ("tam_Taml", "ஆறு")]
TEXTS = [text for _, text in TAMIL]


def test_tables_of_every_library():
    table = datasets.Dataset.from_dict(COLUMNS)
    for source in (
        COLUMNS,
        pl.DataFrame(COLUMNS).to_dicts(),
        pd.DataFrame(COLUMNS | {0: [1, "mixed", object()]}).astype({"language": "category"}),
        pa.table(COLUMNS),
        table,
        table.class_encode_column("language"),
        table.with_format("numpy").select([2, 0]),
        table.to_iterable_dataset(),
        table.to_iterable_dataset().map(dict),
        datasets.DatasetDict(train=table),
    ):
        assert rows(source) == BOTH
    with pytest.raises(mn.InputError, match="splits must stay apart"):
        rows(datasets.DatasetDict(train=table, test=table))


def test_a_data_sets_configuration_names_its_language():
    info = datasets.DatasetInfo(config_name="20231101.ta")
    assert rows(datasets.Dataset.from_dict({"text": TEXTS}, info=info)) == TAMIL


def test_a_saved_data_set_is_read_without_its_caches(tmp_path):
    datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": TEXTS})).save_to_disk(
        tmp_path / "ta", num_shards={"train": 2}
    )
    datasets.load_from_disk(tmp_path / "ta").map(lambda row: {"text": "changed"})
    assert any(tmp_path.rglob("cache-*.arrow"))
    assert rows(tmp_path / "ta") == rows(tmp_path / "ta" / "train") == TAMIL


def test_strings_need_their_language():
    for source in (TEXTS, iter(TEXTS), pl.Series(TEXTS), pd.Series([*TEXTS, None], dtype="string")):
        assert rows(source, as_language="ta") == TAMIL
    with pytest.raises(mn.InputError, match=r"no such file.*as_language="):
        rows(TEXTS)
    with pytest.raises(mn.InputError, match="item 2: no text"):
        rows(["a", 7], as_language="en")
    assert len(rows([".", "/", "/*a*/", "http://a.org/b.txt"], as_language="en")) == 4


def test_paths_are_never_taken_for_text(tmp_path):
    path = write(tmp_path, "some/a.txt", "\n".join(TEXTS))
    for value in (path, str(path), str(path.parent), [str(path)], str(tmp_path / "some/*")):
        assert rows({"ta": value}) == rows(value, as_language="ta") == TAMIL
    for source in (
        {"ta": "missing/a.txt"},
        ["missing.jsonl"],
        ["missing/train.ta"],
        {"ta": f"{tmp_path}/missing"},
        [str(path), "missing.txt"],
    ):
        with pytest.raises(mn.InputError, match=r"missing.*no such file"):
            rows(source, as_language="ta")
    assert rows({"ta": "படகு"}) == TAMIL[:1]


def test_a_dictionary_is_columns_or_languages():
    assert rows({"id": [1, 2], "sentences": TEXTS}, as_language="ta") == TAMIL
    assert rows({"id": ["s1", "s2"], "ta": TEXTS}) == rows({"lang": "ta", "text": TEXTS}) == TAMIL
    assert rows({"ta": pd.DataFrame({"text": TEXTS})}) == TAMIL
    assert rows({"id": ["Ada perahu"], "ta": TEXTS})[0] == ("ind_Latn", "Ada perahu")
    assert rows({"text": ["a"], "news": ["b", "c"]}) == [
        ("news", "b"),
        ("news", "c"),
        ("text", "a"),
    ]
    for pair in (("article", "tweet"), ("source", "target")):
        assert mn.read_corpus(dict.fromkeys(pair, TEXTS)).languages == list(pair)
    with pytest.raises(mn.InputError, match="differ in length"):
        rows({"text": TEXTS, "language": ["ta"]})


def test_the_column_that_is_asked_for_may_name_the_language(tmp_path):
    path = write(tmp_path, "en-ta.csv", "en,ta\nboat,படகு\nriver,ஆறு\n")
    assert rows(path, text_column="ta") == TAMIL


def test_parquet_comes_in_batches_and_its_other_columns_stay_unread(tmp_path):
    path, texts = tmp_path / "en.parquet", [f"boat {n}" * 200 for n in range(5000)]
    pq.write_table(pa.table({"html": texts, "text": texts}), path)
    html = pq.read_metadata(path).row_group(0).column(0)
    with path.open("r+b") as file:
        file.seek(html.data_page_offset)
        file.write(b"\xff" * 100)
    assert len(list(read_file(path, ReadOptions()))) > 1
    packed = write(tmp_path, "en.parquet.gz", gzip.compress(path.read_bytes()))
    for source in (path, packed, write(tmp_path, "en.parq", path.read_bytes())):
        assert mn.read_corpus(source).texts("en").to_list() == texts
    with pytest.raises(mn.InputError, match="not a whole Parquet"):
        rows(path, text_column="html")


def test_a_row_with_no_class_label_gets_no_language():
    features = datasets.Features(
        text=datasets.Value("string"), language=datasets.ClassLabel(names=["en", "fr"])
    )
    rows = {"text": ["a boat", "un bateau", "a river"], "language": [0, 1, -1]}
    with pytest.warns(mn.Notice, match="nothing names a language"):
        corpus = mn.read_corpus(datasets.Dataset.from_dict(rows, features))
    assert corpus.texts("fr").to_list() == ["un bateau"] and len(corpus) == 3
