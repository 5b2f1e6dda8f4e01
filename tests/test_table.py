"""A paper's table, in each of its formats, and the notebook that ends in one."""

import re
import shutil
import subprocess

import polars as pl
import pytest
from markdown_it import MarkdownIt
from notebook_runs import notebook, on_one_kernel, shown
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.reports.execute import Job

AB, CD = byte_tokenizer("ab", ("a", "b")), byte_tokenizer("cd", ("c", "d"))
BYTES = byte_tokenizer()
# In English, `ab` is ahead of `cd` in one document more than it is behind.
TEXT = {"en": ["ab ab cd"] * 21 + ["ab cd cd"] * 20, "fr": ["cd cd ab"] * 40}
HOSTILE = "=a_b|<i>&%$#{}~^\\x **[1]"


@pytest.fixture(scope="module")
def results():
    return mn.evaluate([BYTES, AB, CD], TEXT, metrics=["fertility", "bytes_per_token"])


def compiled(folder, body, columns="onecolumn"):
    """The log of pdflatex, which must have found room for everything."""
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX test: pdflatex is not on the PATH")
    head = (
        rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
    )
    (folder / "main.tex").write_text(rf"{head}{body}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0 and not re.search("Overfull|too large", run.stdout), run.stdout
    return run.stdout


def test_by_hand(results):
    # English has 123 words, of which 62 are `ab`, in 328 bytes. French has 120, 40 and 320.
    table = mn.table(results)
    assert str(table).splitlines()[:5] == [
        "| Language | bytes | ab | cd |",
        "| --- | ---: | ---: | ---: |",
        "| English | 2.667 | **2.163** | **2.171** |",
        "| French | 2.667 | 2.333 | **2.000** |",
        "| Mean of 2 | 2.667 | 2.248 | **2.085** |",
    ]
    assert "lower is better" in table.caption
    assert results["signature"][0].split("|")[0] in table.caption
    assert mn.table(results, "bytes_per_token").cells["bold"].equals(table.cells["bold"])


def test_what_loses_text_is_never_bold():
    found = mn.table(mn.evaluate([BYTES, str.split], TEXT, metrics="fertility"))
    assert "| French | **2.667** | 1.000† |" in str(found) and "† Not ranked" in found.caption


def test_a_lead_that_the_test_does_not_grant_is_not_bold_alone():
    # `leak` has the lower figure from the text that it saw, and is behind on the rest.
    seen = [f"{'abab ' * 30}{n}" for n in range(20)]
    leak = mn.train({"en": seen}, "bpe_frequency", 259, name="leak")
    text = {"en": [*seen, *(f"cd cd {n}" for n in range(30))]}
    with pytest.warns(mn.Notice, match="in the training text of leak"):
        table = mn.table(mn.evaluate([leak, CD], text, metrics="tokens"))
    assert table.cells["value"][0] < table.cells["value"][1]
    assert table.cells["bold", "marks"].rows() == [(False, "§"), (True, "")]
    assert "§ It was trained on some" in table.caption and "†" not in table.caption

    # `cd` has the lower premium only because its English costs more.
    text = mn.read_corpus({"en": ["ab ab ab"] * 20, "fr": ["ab ef ef"] * 20}, parallel=True)
    cells = mn.table(mn.evaluate([AB, CD], text, metrics="premium")).cells
    assert cells.filter(language="fra_Latn")["value", "bold"].rows() == [(7 / 5, True), (1, True)]


def test_small_values_get_digits_and_an_empty_column_leaves_the_mean():
    tiny = mn.Metric("Tiny", "lower", pl.col("tokens") / 10_000, pl.col("bytes"))
    assert "**0.000100**" in str(mn.table(mn.evaluate(BYTES, TEXT, metrics={"tiny": tiny})))
    with pytest.warns(mn.Notice, match="vocabulary"):
        results = mn.evaluate([BYTES, lambda text: [text]], TEXT, metrics="active_fraction")
    assert f"| Mean of 2 | **{5 / 256:.4f}** | – |" in str(mn.table(results))


def test_results_on_other_text_are_refused(results):
    other = mn.evaluate(byte_tokenizer("other"), {"en": ["ab"]}, metrics="fertility")
    with pytest.raises(mn.InputError, match="other text"):
        mn.table(pl.concat([results, other]))


def test_a_saved_table_of_results_gives_the_same(results, tmp_path):
    mn.save_results(results, tmp_path / "results.csv")
    assert str(mn.table(mn.load_results(tmp_path / "results.csv"))) == str(mn.table(results))


def test_every_format_has_the_figures_and_keeps_names_as_text(tmp_path):
    results = mn.evaluate([BYTES, mn.load(AB, name=HOSTILE)], TEXT, metrics="fertility")
    table = mn.table(results, intervals=True, digits=2)
    for ending in ("tex", "md", "html", "csv"):
        table.save(tmp_path / f"t.{ending}")
    low, high = results.filter(tokenizer=HOSTILE, language="eng_Latn")["low", "high"].row(0)
    numbers = pl.read_csv(tmp_path / "t.csv")
    assert numbers[f"'{HOSTILE}", f"'{HOSTILE}, low"].row(0) == (266 / 123, low)
    assert numbers["In bold", "Caption"].row(0) == (f"'{HOSTILE}", table.caption)
    markdown = MarkdownIt().enable("table").render((tmp_path / "t.md").read_text("utf-8"))
    for html in (markdown, (tmp_path / "t.html").read_text("utf-8")):
        assert HOSTILE.replace("&", "&amp;").replace("<i>", "&lt;i&gt;") in html
        assert re.search(rf">2\.16</(b|strong)>.*{low:.2f}–{high:.2f}", html)
        assert "Signature: " in html
    latex = (tmp_path / "t.tex").read_text("utf-8")
    assert r"English & 2.67 & \textbf{2.16} \\" in latex and f"{low:.2f}--{high:.2f}" in latex
    compiled(tmp_path, r"\input{t}")


@pytest.mark.slow
def test_a_wide_and_long_table_fits_its_pages(tmp_path):
    names = [f"some-laboratory/Model-{n}.1-70B-Instruct" for n in range(9)] + ["हिन्दी"]
    codes = "en fr de es it pt nl sv da fi pl cs hu ro tr id ms sw yo ha zu af et lv lt sl".split()
    text = {code: [f"ab {n}" for n in range(40)] for code in codes}
    results = mn.evaluate([mn.load(AB, name=name) for name in names], text, metrics="fertility")
    mn.table(results, intervals=True).save(tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text().count(r"\textbf") == len(names) * (len(codes) + 1)
    for columns in ("onecolumn", "twocolumn"):
        log = compiled(tmp_path, r"\input{t}See \ref{tab:t}.", columns)
    assert "undefined" not in log


def test_saving_spares_a_file_that_is_not_ours(results, tmp_path):
    table, path = mn.table(results), tmp_path / "paper.tex"
    path.write_text("my paper")
    with pytest.raises(mn.InputError, match="overwrite"):
        table.save(path)
    with pytest.raises(mn.InputError, match="must end in"):
        table.save(tmp_path / "table.docx")
    assert path.read_text() == "my paper"
    for _ in range(2):
        table.save(tmp_path / "table.tex")


@pytest.mark.slow
@pytest.mark.parametrize("test", ["udhr", "flores200"])
def test_the_notebook_ends_in_a_table_and_a_figure_for_latex(test, request, outside, tmp_path):
    given = {"test": test, "languages": "Hindi", "rivals": "mutant-indic", "out": str(tmp_path)}
    if test == "flores200":
        given["test"] = str(request.getfixturevalue("shared") / "parallel" / test)
        del given["languages"], given["rivals"]
        for name in ("llama4", "llama3", "tekken"):
            outside(name)
    shown(on_one_kernel([Job(notebook("paper_table"), given)], tmp_path)["paper_table"])
    head = re.search(r"\\toprule\n(.*)", (tmp_path / "table.tex").read_text())[1]
    assert head.count("&") == {"udhr": 2, "flores200": 6}[test] and r"by\_threes" in head
    log = compiled(tmp_path, r"\input{table}\noindent\includegraphics[width=\linewidth]{figure}")
    assert "figure.pdf" in log.replace("\n", "")
