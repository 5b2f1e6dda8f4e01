"""Reports as a reader sees them, in a browser with no network."""

import csv
import io
import random
import re
import shutil
import subprocess
from functools import cache
from itertools import combinations
from statistics import fmean

import polars as pl
import pytest
from notebook_runs import write_lines
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.training.scores import SCORES

pytestmark = pytest.mark.slow

HOSTILE = "<script>alert(1)</script>_&%#भारत"
RIVAL = byte_tokenizer(HOSTILE, ("a", "b"), ("ab", "ab"), ("Ġ", "abab"), ("Ġ", "ab"))


def lines(parts, gap, count, seed):
    draw = random.Random(seed)
    words = lambda: "".join(draw.choices(parts, k=draw.randint(1, 3)))  # noqa: E731
    return [gap.join(words() for _ in range(draw.randint(6, 12))) for _ in range(count)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """French is tested on parallel text that suits the rival, Thai on held-out text, Tamil on one
    line, and German without being trained on."""
    root = tmp_path_factory.mktemp("pages")
    files = {
        "train/fr.txt": lines(["le", "mon", "de", "ra"], " ", 200, 0),
        "train/th.txt": lines(["กา", "ขน", "มา", "รถ"], "", 300, 1),
        "train/ta.txt": lines(["கா", "மல", "ரம்"], " ", 100, 2),
        "train/en.txt": lines(["the", "in", "or"], " ", 100, 3),
        "test/ta.txt": ["காரம் மலகா"],
        "parallel/set/fr.txt": lines(["ab", "abab"], " ", 20, 4),
        "parallel/set/en.txt": lines(["the", "on"], " ", 20, 5),
        "parallel/set/de.txt": lines(["zu", "ab"], " ", 20, 6),
    }
    write_lines(root / "data", files)
    RIVAL.save(root / "rival")
    options = ["--data", root / "data", "--out", root / "out", "--vocab-size", 310]
    assert (
        main(["report", *map(str, [*options, "--tokenizer", "bpe_frequency", root / "rival"])]) == 0
    )
    return root


@pytest.fixture(scope="module")
def visit(root, browser):
    """Drawing a page takes seconds, so each is opened once for each width."""

    @cache
    def opened(name, width):
        size, problems = {"width": width, "height": 800}, []
        page = browser.new_context(offline=True, viewport=size).new_page()
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        for event in ("pageerror", "requestfailed", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto((root / "out" / name).as_uri())
        page.wait_for_function("!document.querySelector('.chart:not(.drawn)')")
        return page, problems

    def open_page(name, width=1250):
        page, problems = opened(str(name), width)
        assert not problems
        return page

    return open_page


def every_page(root):
    return [path.relative_to(root / "out") for path in sorted((root / "out").rglob("*.html"))]


def stored(root, **keys):
    return mn.load_results(root / "out" / "results.parquet").filter(**keys)


def figures(page, title):
    """The row of a metric in the table of what the figures mean."""
    return page.locator("tr", has_text=f"{title} (").first.inner_text()


def leaders(page):
    """For each language of the chart, the boxed tokenizer and whether its box is solid."""
    boxes = page.locator(".chart").first.locator(".mark-rect path[stroke=black]")
    found = boxes.evaluate_all(
        "all => all.map(b => [b.ariaLabel, b.getAttribute('stroke-dasharray')])"
    )
    facts = [
        (dict(part.split(": ", 1) for part in text.split("; ")), dashes) for text, dashes in found
    ]
    return {fact["language"]: (fact["tokenizer"], not dashes) for fact, dashes in facts}


def test_every_page_draws_and_says_only_whole_sentences(root, visit):
    for name in every_page(root):
        page = visit(name)
        drawn = "all => all.map(chart => !!chart.querySelector('.role-mark > [aria-label]'))"
        assert all(charts := page.locator(".chart").evaluate_all(drawn)), name
        assert charts or name.name == "experiments.html", name  # none was run
        text = page.inner_text("main")
        assert not re.search(r"(?<![\d.,])1 (language|document|token|pre-token|word)s\b", text), (
            name
        )
        assert not re.search(r"not yet run|\bNone\b|\bnan\b|\bnull\b", text), name
        assert "…" not in "".join(page.locator("main p, main table").all_inner_texts()), name
        # Each heading has something under it besides its prose and its folded code.
        for section in re.split(r"<h2[ >]", page.inner_html("main"))[1:]:
            assert re.search(r'<table|class="chart|class="leader|<p (style|class)', section), name


def test_an_undecided_report_says_so_and_what_would_decide(root, visit):
    page = visit("index.html")
    answer = page.inner_text(".answer")
    # Tamil's one line outweighs the rest of the average, and one line can show nothing.
    rows = stored(root, tokenizer="bpe_frequency", metric="nsl").remove(language="deu_Latn")
    saving = f"{HOSTILE} needs {1 - 1 / fmean(rows['value']):.0%} fewer tokens than bpe_frequency"
    assert answer.startswith(f"No verdict yet, so keep {HOSTILE} for now.") and saving in answer
    assert "surely ahead in 1 of 4 languages; in 1 the test cannot tell" in answer
    assert re.search(r"About [\d,]+ test documents would settle it", answer)
    assert "The catch: it needs more tokens in English and Thai" in answer
    assert re.search("Left out of it.*: German", page.inner_text("main"))


def test_thai_is_counted_per_character_and_apart(root, visit):
    page, rows = visit("index.html"), stored(root, tokenizer="bpe_frequency", metric="fertility")
    spaced = rows.filter(pl.col("language").is_in(["fra_Latn", "eng_Latn", "tam_Taml"]))
    assert f"{fmean(spaced['value']):.3f}" in figures(page, "Tokens per word")
    thai = rows.filter(language="tha_Thai")["value"].item()
    assert f"{thai:.3f}" in figures(page, "Tokens per character")
    thai = visit("languages/tha_Thai.html").inner_text("main")
    assert "Tokens per character" in thai and not re.search("per word|a word", thai)


def test_one_verdict_everywhere(root, visit):
    ours, data = root / "out" / "trained" / "bpe_frequency", root / "data"
    french = mn.read_corpus(data / "parallel" / "set").select(["fr"])
    gap = mn.compare(ours, RIVAL, french, metrics="fertility").row(0, named=True)
    row = "bpe_frequency\t{difference:.3f}\t{low:.3f}\t{high:.3f}".format(**gap)
    assert gap["winner"] == HOSTILE and row in visit("languages/fra_Latn.html").inner_text("main")

    boxed = leaders(visit("index.html"))
    best = {"French": (HOSTILE, True), "English": ("bpe_frequency", True)}
    best["Tamil"] = "bpe_frequency", False
    for code, language in zip(("fra_Latn", "eng_Latn", "tam_Taml"), best, strict=True):
        text = visit(f"languages/{code}.html").inner_text("main")
        name, rest = re.search(r"Tokens per word, on .*?: (\S+) has (.*)", text).groups()
        assert boxed[language] == best[language] == (name, "The lead is real" in rest)

    own = visit("tokenizers/bpe_frequency.html")
    assert f"it needs fewer tokens than {HOSTILE} in 2 and more in 1." in own.inner_text("main")
    assert figures(visit("index.html"), "Morph F1").endswith("\tbpe_frequency")
    assert "bpe_frequency" in own.locator("tr", has_text="Morph F1").first.inner_text()


def test_fairness_leaves_english_out_and_outside_tokenizers_in(root, visit):
    row = figures(visit("index.html"), "Tokens per English token")
    values = stored(root, metric="premium", language="fra_Latn")["value"]
    assert len(values) == 2 and all(f"{value:.3f}" in row for value in values)


def test_a_report_on_two_languages_decides_and_shows_only_those(
    root, browser, tmp_path, one_kernel
):
    out = shutil.copytree(root / "out", tmp_path / "out")  # which spares it the reference page
    options = ["--data", root / "data", "--out", out, "--vocab-size", 310]
    options += ["--language", "Thai", "--language", "German", "--tokenizer", "bpe_frequency"]
    assert main(["report", *map(str, [*options, root / "rival"])]) == 0
    assert sorted(path.stem for path in out.glob("languages/*")) == ["deu_Latn", "tha_Thai"]
    page = browser.new_context(offline=True, viewport={"width": 360, "height": 740}).new_page()
    page.goto((out / "index.html").as_uri())
    page.wait_for_function("!document.querySelector('.chart:not(.drawn)')")

    results = mn.load_results(out / "results.parquet").filter(tokenizer="bpe_frequency")
    [thai] = results.filter(metric="nsl", language="tha_Thai")["value"]
    answer, text = page.inner_text(".answer"), page.inner_text("main")
    assert answer.startswith(f"Adopt bpe_frequency.\n\nIt needs {1 - thai:.0%} fewer tokens")
    assert "The catch: it needs more tokens in German" in answer
    assert "Morph F1 needs a list" in text and "Identifier F1 needs source code" in text
    assert not re.search("Hindi|Tamil|model-labelled", text)
    assert leaders(page) == {"Thai": ("bpe_frequency", True), "German": (HOSTILE, True)}

    chart = page.locator(".chart").first
    number = chart.get_by_text(f"{100 * thai:.0f}", exact=True).bounding_box()
    assert number["y"] + number["height"] < 740 and number["height"] > 9
    chart.get_by_text("Thai", exact=True).click()
    page.wait_for_url(re.compile("languages/tha_Thai"))


def test_the_reference_page_has_contents_and_the_rule_of_each_score(visit):
    page = visit("reference.html")
    links = page.locator(".contents a")
    assert links.all_inner_texts() == page.locator("main h2").all_inner_texts() != []
    assert page.locator(links.last.get_attribute("href")).inner_text() == links.last.inner_text()
    for name, score in SCORES.items():
        row = page.locator("tr", has=page.get_by_role("cell", name=name, exact=True)).last
        assert score.function.__doc__ in row.inner_text()


def test_tokenizers_are_ranked_only_among_those_of_their_size(visit):
    rows = visit("reference.html").locator(".board").first.locator("tbody tr")
    cells = rows.evaluate_all("all => all.map(r => [...r.cells].map(c => c.dataset.value))")
    firsts = {name: int(size) for rank, name, size, *_ in cells if rank == "1"}
    assert list(firsts.values()) == [200_000, 131_072, 50_257, 32_768]
    assert {"gpt2", "fewest_tokens"} < set(firsts)


def exported(page, board, title):
    with page.expect_download() as download:
        board.get_by_role("link", name=title, exact=True).click()
    return download.value.path().read_text(encoding="utf-8")


def test_exports_follow_the_screen(visit):
    page = visit("reference.html")
    board = page.locator(".board").nth(1)

    def column(index):
        return board.locator(f"tbody td:nth-child({index})").evaluate_all(
            "all => all.map(c => c.dataset.value)"
        )

    before = list(map(float, column(6)))
    board.get_by_text("Bytes per token").click()
    assert list(map(float, column(6))) == sorted(before, reverse=True) != before
    heads = [
        " ".join(t.replace("↕", "").replace("↓", "").split())
        for t in board.locator("th").all_inner_texts()
    ]
    header, *rows = csv.reader(io.StringIO(exported(page, board, "CSV")))
    assert [re.sub(r" \((.*)\)$", r" \1", name) for name in header[: len(heads)]] == heads
    assert "languages of flores200" in header[3] and [row[1] for row in rows] == column(2)
    markdown = [line.split(" | ") for line in exported(page, board, "Markdown").splitlines()]
    assert len(markdown[0]) == len(heads)
    assert [cells[1].replace("\\", "").split()[0] for cells in markdown[2:]] == column(2)
    latex = exported(page, board, "LaTeX").replace(r"\_", "_")
    visit("reference.html")  # no script failed meanwhile
    assert sorted(column(2), key=lambda name: latex.index(f" & {name} & ")) == column(2)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX test: pdflatex is not on the PATH")
def test_latex_compiles_and_fits_a_page(visit, tmp_path):
    pages = [visit(name) for name in ("index.html", "reference.html")]
    tables = [
        exported(page, board, "LaTeX") for page in pages for board in page.locator(".board").all()
    ]
    source = "\\documentclass{article}\\begin{document}\n" + "".join(tables) + "\\end{document}"
    (tmp_path / "a.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "a.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0 and "Overfull" not in run.stdout, run.stdout


def test_the_reference_page_has_one_figure_for_one_thing(root, visit):
    page = visit("reference.html")
    link = page.get_by_role("link", name="Results table (CSV)").get_attribute("href")
    table = mn.load_results(root / "out" / link)
    assert "llama4" in table["tokenizer"] and HOSTILE not in table["tokenizer"]
    cards = "".join(page.locator(".leader").all_inner_texts())
    text = cards + page.inner_text("main").partition("Which makes the better model?")[2]
    for run, metric, name in [
        ("proxy-lm", "bpb", "unigram_lm"),
        ("replacement/inference", "bytes_per_second", "llama4"),
    ]:
        rows = table.filter(run=run, metric=metric, tokenizer=name)
        assert f"{rows.filter(language='overall')['value'].mean():.3f}" in text
        assert f"{rows.remove(language='overall')['value'].mean():.3f}" not in text


def test_the_map_follows_its_menus_and_no_names_overlap(visit):
    maps = visit("reference.html").locator(".chart:has(select)").all()
    for title in ("Tokens per word", "Bytes per token"):  # GPT-2 is far behind on both
        maps[0].locator("select").first.select_option(title)
        maps[0].get_by_text(f"Across: {title}").wait_for()
        points = (
            f".mark-symbol.role-mark [aria-label*='tokenizer: {n}']" for n in ("gpt2", "llama4")
        )
        gpt2, llama4 = (maps[0].locator(point).bounding_box()["x"] for point in points)
        assert gpt2 < llama4
    for chart, least in zip(maps, (9, 14), strict=True):
        boxes = [name.bounding_box() for name in chart.locator(".role-mark.mark-text text").all()]
        assert len(boxes) >= least
        assert all(abs(a["y"] - b["y"]) >= a["height"] for a, b in combinations(boxes, 2))


def test_what_has_no_vocabulary_is_not_ranked(visit):
    rows = visit("reference.html").locator(".board tr", has_text="entropy_patches")
    assert [
        re.match(r"–\s+entropy_patches\s+has no vocabulary", text) is not None
        for text in rows.all_inner_texts()
    ] == [True, True]


def test_pages_fit_a_phone(root, visit):
    cut = """all => all.flatMap(chart => [...chart.querySelectorAll('svg text')].filter(text => {
        const inner = text.getBoundingClientRect();
        const outer = chart.querySelector('svg').getBoundingClientRect();
        const seen = inner.width && getComputedStyle(text).opacity != 0;
        return seen && (inner.left < outer.left - 2 || inner.right > outer.right + 2);
    }).map(text => text.textContent))"""
    # One page of each kind, since the others of that kind have the same charts.
    kinds = {name.parent.name or name: name for name in reversed(every_page(root))}
    for name in [*kinds.values(), "languages/fra_Latn.html"]:
        page = visit(name, 360)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
        widths = page.locator("svg.marks").evaluate_all(
            "all => all.map(s => s.width.baseVal.value)"
        )
        assert max(widths, default=0) <= 360, name  # so none was shrunk to fit
        assert page.locator(".chart").evaluate_all(cut) == [], name
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        assert page.locator("nav summary").bounding_box()["y"] < 10
    page.locator("nav summary").click()
    page.get_by_role("link", name="Thai").click()
    page.wait_for_url(re.compile("tha_Thai"))
