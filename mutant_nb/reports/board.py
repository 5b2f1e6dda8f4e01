"""The leaderboard as HTML that sorts, and that exports what it shows."""

from urllib.parse import quote

import polars as pl
from IPython.display import HTML

from mutant_nb.reports import export
from mutant_nb.reports.markup import cell_text, fragment


def sortable(rows: pl.DataFrame, name: str) -> HTML:
    """A row for each `tokenizer`, with its `rank` and `note`, and a column for each `title`.

    `rows` has those columns, a `basis` to put under each title, and `value`, `low` and `high`.
    """
    columns = (
        rows.select("title", "basis").unique("title", keep="first", maintain_order=True).rows()
    )
    figures = {
        row[:2]: row[2:] for row in rows["tokenizer", "title", "value", "low", "high"].rows()
    }
    entries = rows.unique("tokenizer", keep="first", maintain_order=True)
    shown, printed, numbers = [], [], []
    for rank, tokenizer, note in entries["rank", "tokenizer", "note"].rows():
        found = [figures.get((tokenizer, title), (None,) * 3) for title, _ in columns]
        cells = [(rank, cell_text(rank), ""), (tokenizer, tokenizer, note or "")]
        for value, low, high in found:
            bounds = "" if low is None else f"{cell_text(low)} to {cell_text(high)}"
            cells.append((value, cell_text(value), bounds))
        shown.append(cells)
        printed.append([f"{text}\n({under})" if under else text for _, text, under in cells])
        ends = [end for _, *both in found for end in both]
        numbers.append([rank, tokenizer, *(value for value, *_ in found), note, *ends])
    heads = ["Rank", "Tokenizer", *(f"{title}\n({basis})" for title, basis in columns)]
    names = [head.replace("\n", " ") for head in heads] + ["Note"]
    names += [f"{title}, {end}" for title, _ in columns for end in ("low", "high")]
    files = {
        ("CSV", "csv"): export.as_csv(pl.DataFrame(numbers, names, orient="row")),
        ("Markdown", "md"): export.as_markdown(heads, printed),
        ("LaTeX", "tex"): export.as_latex(heads, printed),
    }
    links = [
        (title, f"{name}.{end}", quote(export.whole(blocks)), blocks)
        for (title, end), blocks in files.items()
    ]
    return fragment("leaderboard", [("Rank", ""), ("Tokenizer", ""), *columns], shown, links)
