"""Which language a text is given, on the layouts that public corpora ship in."""

import json
import tomllib

import polars as pl
import pytest
from test_reading import rows, write

import mutant_nb as mn
from mutant_nb.corpus.languages import label
from mutant_nb.runtime.files import bundled

SAYS = {
    "hin_Deva": "नदी पर एक नाव है",
    "kas_Deva": "नाव छे दरयावस मंज़",
    "ben_Beng": "নদীতে একটি নৌকা",
    "tam_Taml": "ஆற்றில் ஒரு படகு",
    "mni_Mtei": "ꯇꯨꯔꯦꯜ ꯑꯁꯤꯗ ꯍꯤ ꯑꯃ",
    "eng_Latn": "A boat is on the river",
    "hin_Latn": "nadi par ek naav hai",
    "ces_Latn": "Na řece je loď; pluje",
    "deu_Latn": "Ein Boot ist auf dem Fluss",
    "por_Latn": "Um barco está no rio",
    "cmn_Hant": "河上有一條船",
}
HINDI, ENGLISH = SAYS["hin_Deva"], SAYS["eng_Latn"]


def store(folder, name, text, **cells):
    if name.endswith(".parquet"):
        pl.DataFrame([{"text": text, **cells}]).write_parquet(path := write(folder, name, ""))
        return path
    return write(folder, name, json.dumps({"text": text, **cells}) if ".json" in name else text)


LAYOUTS = {
    "ben_Beng": ["en-bn/train.bn", "en-bn/train.en-bn.bn", "en-bn/a.txt", "bn_wiki_2021.txt"],
    "tam_Taml": [
        *("en-ta/train.ta", "20231101.ta/train-00000-of-00002.parquet", "tawiki-20231101.txt"),
        *("language=ta/year=2020/part-0.parquet", "eng_Latn-tam_Taml/train.tam_Taml"),
    ],
    "eng_Latn": ["en-bn/train.en", "en-US/a.txt", "c4-en.00001.json", "newstest2019-src.eng.txt"],
    "hin_Deva": [
        *("hi/AA/wiki_00", "hi/text/AS/wiki_00", "c4-hi.tfrecord-00000-of-01024.json"),
        *("hi_meta_part_1.jsonl", "Hindi (2).txt", "hi - Copy.txt", "Copy of hindi.txt"),
        *(
            "hindi_news/one.txt",
            "co/hin_Deva.txt",
            "mr/hi.txt",
            "hin_Deva/train/000_00000.parquet",
            "train.hi.tok",
        ),
    ],
    "hin_Latn": [
        "c4-hi-Latn.tfrecord-00000-of-00016.json",
        "hi_rom.txt",
        "hindi_latin_train.jsonl",
        "hin_Latn/hi.txt",
    ],
    "ces_Latn": ["europarl-v7.cs-en.cs", "news.2020.cs", "cs/news.cs"],
    "deu_Latn": [
        "en-de/train.de",
        "gsw-de/train.de",
        "nds-de/train.de",
    ],
    "por_Latn": ["pt-br.txt", "pt_BR/a.txt"],
    "cmn_Hant": ["chinese_traditional.txt", "zh-tw.txt", "zh_Hant/zh.txt"],
}


@pytest.mark.parametrize(("code", "name"), [(c, n) for c, names in LAYOUTS.items() for n in names])
def test_paths_that_name_a_language(tmp_path, code, name):
    path, expected = store(tmp_path, name, SAYS[code]), [(code, SAYS[code])]
    assert rows(tmp_path) == rows(path) == rows(path.parent) == expected
    assert rows(tmp_path, [code]) == rows(tmp_path / "**" / "*") == expected


@pytest.mark.parametrize(
    ("name", "cells", "code"),
    [
        ("hin_Latn/0.parquet", {"language": "hin", "language_script": "Latn"}, "hin_Latn"),
        ("all.parquet", {"language": "mni", "language_script": "Mtei"}, "mni_Mtei"),
        ("mni_Mtei/train/0.parquet", {"language": "mni"}, "mni_Mtei"),
        ("kas_Deva.jsonl", {"language": "kas"}, "kas_Deva"),
        ("all.jsonl", {"lang": "Kashmiri", "script": "Devanagari"}, "kas_Deva"),
        ("all.jsonl", {"iso_639_3": "kas", "iso_15924": "Deva"}, "kas_Deva"),
        ("all.jsonl", {"language_script": "hin_Latn"}, "hin_Latn"),
        ("hi.jsonl", {"language_script": "Latn"}, "hin_Latn"),
        ("code/all.jsonl", {"language": "hi"}, "hin_Deva"),
    ],
)
def test_the_script_comes_from_whichever_clue_names_it(tmp_path, name, cells, code):
    store(tmp_path, name, SAYS[code], **cells)
    assert rows(tmp_path) == rows(tmp_path, [code]) == [(code, SAYS[code])]
    assert mn.curate(tmp_path)[1].is_empty()


@pytest.mark.parametrize(
    ("name", "text", "cells", "code", "sides"),
    [
        ("hi/ta.txt", HINDI, {}, "hin_Deva", "folder 'hi'.*'ta' says tam_Taml"),
        ("hi.jsonl", HINDI, {"lang": "en"}, "hin_Deva", "name 'hi'.*column 'en'"),
        ("hi.jsonl", HINDI, {"lang": "other"}, "other", "that is no language"),
        ("hi.txt", SAYS["hin_Latn"], {}, "hin_Deva", "'hi'.*Latin script.*hin_Latn"),
        ("kas.txt", SAYS["kas_Deva"], {}, "kas_Arab", "'kas'.*Devanagari script.*kas_Deva"),
        ("news_mar_2020.txt", HINDI, {}, "news_mar_2020", "has the label"),
        *(
            (name, ENGLISH, {}, name.partition("/")[0].partition(".")[0], "has the label")
            for name in """it/corpus.txt mt/corpus.txt ml/paper.txt sms.txt cat.txt de-en.tgt
            en-de/train.txt it_jobs.txt my_test.txt french_revolution.txt src/news.txt""".split()
        ),
    ],
)
def test_doubt_is_said_and_as_language_settles_it(tmp_path, name, text, cells, code, sides):
    store(tmp_path, name, text, **cells)
    with pytest.warns(mn.Notice, match=f"{name}: .*{sides}.*as_language=") as notices:
        assert rows(tmp_path) == [(code, text)]
    assert len(notices) == 1
    assert rows(tmp_path, as_language="Odia") == [("ory_Orya", text)]


def test_a_code_that_is_a_word_counts_beside_another_language(tmp_path):
    for name in ("it/news.txt", "de/news.txt", "de/fin.txt", "de/deu.txt"):
        write(tmp_path, name, "Testo")
    assert mn.read_corpus(tmp_path).languages == ["deu_Latn", "fin_Latn", "ita_Latn"]


def test_as_language_is_checked_and_may_be_a_label():
    with pytest.raises(mn.InputError, match="Did you mean 'hindi'"):
        mn.read_corpus([HINDI], as_language="hindee")
    corpus = mn.read_corpus({"hi": [HINDI], "en": [ENGLISH]})
    assert rows(corpus, as_language="mixed") == [("mixed", ENGLISH), ("mixed", HINDI)]
    with pytest.warns(mn.Notice, match="'hindee', but that is no language"):
        assert rows({"hindee": [HINDI], "legal": [HINDI]})[1] == ("legal", HINDI)


@pytest.mark.parametrize(
    ("pattern", "files", "name"),
    [
        ("train-{:05}-of-00004.parquet", 4, "train"),
        ("news_part_{}.txt", 3, "news"),
        ("{:03}.txt", 3, "web"),
        ("{0:x}page{0}z.txt", 150, "web"),
    ],
)
def test_shards_share_one_label_and_one_notice(tmp_path, pattern, files, name):
    for number in range(files):
        store(tmp_path / "web", pattern.format(number), HINDI)
    with pytest.warns(mn.Notice, match=f"and {files - 1} more files: nothing names") as notices:
        assert rows(tmp_path / "web") == [(name, HINDI)] * files
    assert len(notices) == 1


def test_a_home_folder_names_no_language(tmp_path):
    with pytest.warns(mn.Notice, match="nothing names"):
        assert rows(store(tmp_path, "home/dan/data/news.txt", ENGLISH))[0][0] == "news"


def test_code_is_told_from_languages_with_its_ending(tmp_path):
    write(tmp_path, "Boat.cs", "class Boat\n{\n}\n")
    write(tmp_path, "test.ts", "import a from 'b'\n")
    write(tmp_path, "row.jl", "f(x) = 1\n")
    assert [code for code, _ in rows(tmp_path)] == ["code"] * 3


def test_every_wikipedia_has_the_code_of_its_flores_file():
    manifest = tomllib.loads(bundled("data", "sources.toml").read_text("utf-8"))
    flores = manifest["flores200"]
    codes = {*flores["on_request"], *(file["to"].split(".")[0] for file in flores["files"])}
    assert set(map(label, [*manifest["wikipedia"]["on_request"], "sc"])) <= codes
    assert len(set(map(label, codes))) == len(codes) == 204


def test_spellings_of_one_language_keep_their_order():
    table = pl.DataFrame({"lang": ["hi", "Hindi", "en", "hi"], "text": ["क", "ख", "a", "ग"]})
    assert mn.read_corpus(table).texts("hi").to_list() == ["क", "ख", "ग"]


def test_curation_suggests_the_romanised_code_when_many_lines_go():
    lines = [f"{HINDI} {n}" for n in range(16)] + [f"{SAYS['hin_Latn']} {n}" for n in range(4)]
    with pytest.warns(mn.Notice, match="4 of 20 lines of hin_Deva.*as_language='hin_Latn'"):
        mn.curate({"hi": lines})


def test_a_corpus_shows_what_was_read(tmp_path):
    write(tmp_path, "hi/<b>.txt", "नाव\nक")
    page = mn.read_corpus(tmp_path)._repr_html_()
    for cell in ("Hindi", "hin_Deva", "the folder &#39;hi&#39;", "2", "12"):
        assert f">{cell}</td>" in page
    assert "&lt;b&gt;.txt" in page and "<b>" not in page
