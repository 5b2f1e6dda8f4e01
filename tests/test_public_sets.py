"""The test sets that have a name, and the notebook of what a language costs."""

import json

import pytest
from notebook_runs import run_here, write_lines
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.corpus import fetch
from mutant_nb.notebook import DataFolder

LINES = {"eng_Latn": ["a cat", "the dog"], "tha_Thai": ["แมว", "หมา"], "hin_Deva": ["एक", "दो"]}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """Nothing is fetched yet, and no request leaves this process."""

    def refuse(*_, **__):
        raise fetch.requests.ConnectionError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUTANT_NB_FETCHED", str(tmp_path / "fetched"))
    monkeypatch.setattr(fetch.requests.Session, "get", refuse)


@pytest.fixture
def fetched(tmp_path):
    files = {f"{code}.txt": lines for code, lines in LINES.items()}
    write_lines(tmp_path / "fetched" / "parallel" / "flores200", files)


@pytest.mark.slow
def test_udhr_has_any_language_by_its_everyday_name():
    text = mn.read_corpus("udhr", ["Thai", "am", "Korean", "Tahitian"])
    assert text.languages == ["amh_Ethi", "kor_Hang", "tha_Thai", "ty_Latn"] and not text.parallel
    assert len(mn.read_corpus("UDHR").languages) > 740
    results = mn.evaluate(byte_tokenizer(), "udhr", languages="Arabic")
    assert set(results["language"]) == {"arb_Arab"} and "premium" not in results["metric"]
    assert results.filter(metric="bytes_per_token")["value"].item() == 1
    with pytest.raises(mn.InputError, match=r"udhr has no text in 'Amharik'.*'amharic'"):
        mn.read_corpus("udhr", "Amharik")


def test_flores_brings_english_only_for_the_premium(fetched):
    results = mn.evaluate(byte_tokenizer(), "flores200", languages="th", metrics="premium")
    assert dict(results["language", "value"].rows()) == {"eng_Latn": 1, "tha_Thai": 18 / 12}
    results = mn.evaluate(byte_tokenizer(), "flores200", languages="th", metrics="tokens")
    assert results["dataset", "language", "value"].rows() == [("flores200", "tha_Thai", 18)]


def test_offline_the_message_names_the_command_and_the_built_in_set(fetched, capsys):
    with pytest.raises(mn.InputError, match=r'Cannot reach.*`mutant-nb fetch flores200`.*"udhr"'):
        mn.read_corpus("flores200", ["th", "ta"])
    assert capsys.readouterr().out == "Fetching FLORES-200 (CC BY-SA 4.0) in 1 language, once.\n"


def test_a_folder_of_that_name_comes_first(tmp_path):
    write_lines(tmp_path / "udhr", {"hi.txt": ["एक"]})
    assert mn.read_corpus("udhr").to_polars().rows() == [("hin_Deva", "एक")]


def test_a_test_set_is_not_trained_on():
    with pytest.raises(mn.InputError, match="flores200 is a test set"):
        mn.train("flores200")


@pytest.mark.slow
def test_beside_a_folder_udhr_comes_last_and_flores_brings_english(fetched, tmp_path):
    write_lines(tmp_path / "own", {"hi.txt": [f"नदी {n}" for n in range(300)]})

    def tests(*data, **reading):
        return [(test.name, test.languages) for test in DataFolder(data, **reading).tests]

    assert tests("udhr", "own") == [("held-out", ["hin_Deva"]), ("udhr", ["hin_Deva"])]
    assert tests("own", "flores200") == [("flores200", ["eng_Latn", "hin_Deva"])]
    asked = tests("own", "flores200", languages=["hi", "th"])
    assert asked == [("flores200", ["hin_Deva", "tha_Thai"])]
    with pytest.raises(mn.InputError, match="750 languages"):
        tests("udhr")


def test_the_command_takes_a_sets_name(fetched, tmp_path):
    byte_tokenizer().save(tmp_path / "bytes")
    assert main("evaluate flores200 --tokenizer bytes --language hi --out a.csv".split()) == 0
    assert set(mn.load_results("a.csv")["language"]) == {"eng_Latn", "hin_Deva"}


@pytest.mark.slow
def test_the_notebook_prices_translations_and_offline_only_words(tmp_path, request):
    byte_tokenizer().save(tmp_path / "bytes")
    given, shown = {"tokenizers": "bytes", "languages": "Thai, Hindi", "price": 3}, []
    rough = run_here("languages", shown.append, **given)
    assert rough["left_out"] == ["Thai"] and "compare words and not meanings" in shown[1].data
    # With a token for each byte, only ASCII is whole.
    shares = dict(rough["shares"]["language", "share"].rows())
    assert shares["eng_Latn"] < 0.01 and shares["tha_Thai"] > 0.98

    request.getfixturevalue("fetched")
    scope = run_here("languages", (shown := []).append, **given)
    assert "Thai costs most: 1.5 times English" in shown[0].data and "$4.50" in shown[0].data
    assert "85,333" in shown[0].data  # of 128,000
    assert sorted(scope["left"]["value"]) == [12 / 18, 1]
    assert '"value": 4.5' in json.dumps(shown[1].to_dict())
