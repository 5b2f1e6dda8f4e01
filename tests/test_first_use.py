"""What a new user meets first: slips that need the right message, names, and the dark theme."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext

import nbformat
import pytest
from jupyterlab_server.settings_utils import _get_overrides
from notebook_runs import code_cells, notebook, write_lines
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.charts.style import CHART_MIME
from mutant_nb.cli.lab import open_lab
from mutant_nb.notebook import open_lesson
from mutant_nb.tokenizer import assemble

TEXT = {"en": ["aaab aaab", "ab ab b"]}
PAIR = [byte_tokenizer("ab", ("a", "b")), byte_tokenizer()]


def test_a_character_with_a_token_is_not_unreachable_for_having_a_byte_too():
    library = assemble.character_unigram([(char, -1.0) for char in "8Fb"], None, "none", ())
    lost = mn.audit(library, languages="en").tokens.filter("unreachable")["token"]
    assert lost.to_list() == [f"\\x{byte:x}" for byte in (0xC0, 0xC1, *range(0xF5, 0x100))]


def test_the_charts_of_a_comparison():
    comparison = mn.compare(*PAIR, TEXT, metrics="fertility")
    assert mn.charts.differences(comparison) == mn.charts.differences(comparison, "fertility")
    for function in (mn.charts.heatmap, mn.cost):
        with pytest.raises(mn.InputError, match=r"from compare.*charts\.differences"):
            function(comparison)


def test_text_where_a_tokenizer_goes(tmp_path):
    write_lines(tmp_path, {"test/en.txt": TEXT["en"]})
    files = [tmp_path / "test", tmp_path / "test" / "en.txt"]
    for text in ("The cat sat.", "नदी", TEXT, mn.read_corpus(TEXT), *files):
        with pytest.raises(mn.InputError, match="looks like text, and a tokenizer goes here"):
            mn.evaluate(text, TEXT)


def test_a_tokenizer_named_like_text_keeps_its_own_message(tmp_path):
    (tmp_path / "ranks.txt").write_text("YQ== 0\nYg== 1\n")
    with pytest.raises(mn.InputError, match="a rank file with no known regex"):
        mn.load(tmp_path / "ranks.txt")


@pytest.mark.parametrize("sentence", ["The cat sat.", "नदी बहती है।", "你好", "Is it 1/2?"])
def test_a_sentence_where_a_corpus_goes(sentence):
    with pytest.raises(mn.InputError, match="text itself, give it with its language"):
        mn.evaluate(PAIR, sentence)


@pytest.mark.parametrize("path", ["my text.txt", "~/हिन्दी", "no/where"])
def test_a_mistyped_path_is_still_called_one(path):
    with pytest.raises(mn.InputError, match=r"Check the path\.$"):
        mn.read_corpus(path)


@pytest.mark.parametrize("function", [mn.leaderboard, mn.cost, mn.charts.heatmap, mn.charts.curves])
def test_an_empty_table(function):
    with pytest.raises(mn.InputError, match=r"no rows.*'hin_Deva'"):
        function(mn.evaluate(PAIR, TEXT).filter(language="en"))


def test_namesakes_are_named_by_what_differs():
    def names(*tokenizers):
        rows = mn.evaluate(tokenizers, {"en": ["b a"]}, metrics="fertility")
        return rows["tokenizer"].to_list()

    def bpe(size, text=TEXT, **settings):
        return mn.train(text, "bpe_frequency", size, name="bpe", **settings)

    small, other = bpe(257), bpe(257, {"en": ["xy xy"]})
    assert names(small, bpe(258)) == ["bpe (257 tokens)", "bpe (258 tokens)"]
    assert names(small, bpe(257, normalizer="nfc")) == [
        "bpe (normalizer=none)",
        "bpe (normalizer=nfc)",
    ]
    assert names(small, other) == [f"bpe@{t.fingerprint[:6]}" for t in (small, other)]


def test_a_chart_keeps_its_ground_under_a_dark_theme_unless_the_user_sets_one():
    chart = mn.charts.by_tokenizer(mn.evaluate(PAIR, TEXT))
    for shown, ground in ((chart, "white"), (chart.configure(background="pink"), "pink")):
        config = shown._repr_mimebundle_()[CHART_MIME]["config"]
        assert (config["background"], config["title"]["color"]) == (ground, "black")


def test_jupyterlab_reads_that_it_is_not_to_ask_about_news(tmp_path, monkeypatch):
    started = {}
    monkeypatch.setattr(os, "execve", lambda _, __, environment: started.update(environment))
    monkeypatch.setattr("subprocess.call", lambda _, env: started.update(env))
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path))
    open_lab(tmp_path)
    assert started["JUPYTER_CONFIG_PATH"].startswith(f"{tmp_path}{os.pathsep}")
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", started["JUPYTER_CONFIG_PATH"])
    settings, _ = _get_overrides(str(tmp_path))
    assert settings["@jupyterlab/apputils-extension:notification"]["fetchNews"] == "false"


@pytest.mark.slow
def test_a_bar_shows_while_our_code_compiles_and_at_no_other_time(tmp_path):
    script = """if True:
        import numba, numpy
        from mutant_nb.tokenizer.scanner import word_ends
        assert numba.njit(eval("lambda x: x + 1", {}))(2) == 3  # a user's, with no module
        assert word_ends(b"abc def", numpy.array([7])).tolist() == [3, 7]"""
    variables = {k: v for k, v in os.environ.items() if not k.startswith("TQDM")}
    given = {"env": variables | {"NUMBA_CACHE_DIR": str(tmp_path)}, "stderr": subprocess.STDOUT}
    first, second = (subprocess.check_output([sys.executable, "-c", script], **given) for _ in "12")
    assert b"Compiling for the first use" in first and b"Compiling" not in second


@pytest.mark.slow
def test_the_lab_compiles_the_default_while_it_opens(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(os, "execve", lambda *_: None)
    monkeypatch.setattr("subprocess.call", lambda *_, **__: 0)
    monkeypatch.setattr("mutant_nb.cli.lab.running", lambda it: nullcontext(started.append(it)))
    open_lab(tmp_path)
    [[*python, script]] = started
    script += "\nprint(len(mn.training.fewest_tokens.path_uses.signatures))"
    assert int(subprocess.check_output([*python, script], stderr=subprocess.DEVNULL)) == 1


@pytest.mark.slow
def test_the_playground_trains_an_algorithm_that_is_added():
    app = mn.widgets.playground([], {"en": ["aaabdaaabac"]}, test=TEXT)
    app.shelf.source.value = "bpe_frequency"
    assert app.shelf.chosen["bpe_frequency 259"].tokens("aaabd") == [b"aaab", b"d"]


def test_the_tutorial_reads_a_plain_folder(tmp_path):
    lines = {f"This is line {number}." for number in range(300)}
    write_lines(tmp_path, {"en.txt": lines})
    first, second = (cell.source for cell in code_cells("learn/0-tutorial")[:2])
    scope = {}
    exec(first.replace('mn.write_sample("sample")', repr(str(tmp_path))) + f"\n{second}", scope)
    train, test = (set(scope[part].texts("en")) for part in ("train", "test"))
    assert test and train == lines - test


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*tokens asked for")
def test_no_fertility_in_lesson_8_is_below_the_limit_that_it_states(capsys):
    cells = nbformat.read(notebook("learn/8-extending"), as_version=4).cells
    [answer] = re.findall(r"```python\n(.*?)```", "".join(cell.source for cell in cells), re.S)
    scope = {}
    with pytest.warns(mn.Notice, match="the training text below"):
        exec(f"{cells[1].source}\n{answer}", scope)
    [limit] = re.findall(r"test text is ([\d.]+) tokens", capsys.readouterr().out)
    rows = mn.evaluate(
        [scope["joined"], scope["cut"]], scope["test"].select("hi"), metrics="fertility"
    )
    assert rows["value"][0] < float(limit) <= rows["value"][1]


@pytest.mark.slow
def test_a_larger_default_vocabulary_takes_fewer_tokens_of_new_text():
    """If each word that occurs once became a token, no stem would save any, and all would go."""
    train, test = open_lesson("hi", "ta")
    made = [mn.train(train, vocab_size=size) for size in (2000, 4000)]
    small, large = (mn.evaluate(t, test, metrics="tokens")["value"].sum() for t in made)
    assert large < 0.95 * small
