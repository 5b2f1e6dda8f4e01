"""Write the reference from the docstrings and the parser: `python docs/write_reference.py`."""

import argparse
import doctest
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import mutant_nb as mn
from mutant_nb import cli
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.corpus.fetch import fetch

FOLDER = Path(__file__).parent / "reference"
TOPICS = {
    "Text": "write_sample read_corpus Corpus curate hold_out fetch",
    "Training": "train PairStats sweep estimate_memory save_recipe merge extend prune",
    "Tokenizers": "load Tokenizer tokenize audit",
    "Measuring": "evaluate compare leaderboard table Table predictability cost save_results "
    "load_results Metric tally Counts read_morphology mine_identifiers Gold",
    "Drawing": " ".join([*(f"charts.{name}" for name in mn.charts.__all__), "widgets.playground"]),
    "Language models": " ".join(f"lm.{name}" for name in mn.lm.__all__)
    + " over_seeds rank_agreement",
    "Errors": "InputError Notice",
}
IMPORTED = {"fetch": fetch, "hold_out": hold_out}  # users import these from their modules
CONSTRUCTED = (mn.Metric,)  # users get the other classes from functions
TABLES = {"Args": "Argument", "Settings": "Setting", "Attributes": "Attribute"}
OPENING = """# Python reference

This page is generated from the docstrings, which `help(mn.train)` also shows. The examples assume
these lines. `mn.lm` needs the extra `lm`, and `"llama4"` needs the extra `baselines`.

```python
import polars as pl

import mutant_nb as mn

mn.write_sample("sample")
```
"""


def find(name: str) -> tuple[str, Any]:
    """A name as a user writes it, and the thing itself."""
    if name in IMPORTED:
        return name, IMPORTED[name]
    module, _, last = name.rpartition(".")
    return f"mn.{name}", getattr(getattr(mn, module) if module else mn, last)


def members(thing: Any) -> dict[str, Any]:
    """The public methods and properties that a class documents."""
    own = vars(thing) if inspect.isclass(thing) else {}
    return {
        name: member
        for name, member in own.items()
        if (inspect.isfunction(member) or isinstance(member, property | cached_property))
        and member.__doc__
        and not name.startswith("_")
    }


def sections(thing: Any) -> dict[str, str]:
    """A docstring's parts by their headings. The opening has none."""
    opening, *rest = re.split(r"^([A-Z]\w+):\n", inspect.cleandoc(thing.__doc__), flags=re.M)
    return {"": opening} | dict(zip(rest[::2], map(textwrap.dedent, rest[1::2]), strict=True))


def items(section: str) -> dict[str, str]:
    found = re.findall(r"^(\w+): (.*(?:\n .*)*)", section, re.M)
    return {name: " ".join(text.split()) for name, text in found}


def _call(name: str, thing: Any) -> str:
    given = inspect.signature(thing).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    text = re.sub(r"'[^']{40,}'|\('[^)]{40,}\)", "...", f"{name}{inspect.Signature(plain)}")
    return textwrap.fill(text.replace("'", '"'), 96, subsequent_indent="    ")


def _example(section: str) -> str:
    lines = (
        re.sub(r"  # doctest.*", "", example.source) + textwrap.indent(example.want, "# ")
        for example in doctest.DocTestParser().get_examples(section)
    )
    # The blank lines are those that `ruff format` would add.
    code = re.sub(r"^((?:import|from) .*\n)", r"\1\n", "".join(lines), flags=re.M)
    code = re.sub(r"^(def .*\n(?: +.*\n)+)", r"\1\n\n", code, flags=re.M)
    return f"```py\n{code}```"


def _entry(name: str, thing: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if inspect.isfunction(thing) or thing in CONSTRUCTED:
        yield f"```text\n{_call(name, thing)}\n```"
    own = members(thing)
    methods = {key: member for key, member in own.items() if inspect.isfunction(member)}
    properties = {key: " ".join(own[key].__doc__.split()) for key in own if key not in methods}
    *parts, (_, example) = sections(thing).items()
    if properties and "Attributes" not in dict(parts):
        parts.append(("Attributes", ""))
    for title, text in parts:
        if title in TABLES:
            rows = items(text) | (properties if title == "Attributes" else {})
            lines = (f"| `{key}` | {meaning} |" for key, meaning in rows.items())
            yield "\n".join([f"| {TABLES[title]} | Meaning |", "|---|---|", *lines])
        else:
            yield f"**{title}:** " * bool(title) + text.strip()
    yield _example(example)
    for key, method in methods.items():
        yield from _entry(f"{thing.__name__}.{key}", method, level + 1)


def python_page() -> str:
    index, entries = ["| Topic | Names |", "|---|---|"], []
    for topic, names in TOPICS.items():
        found = dict(map(find, names.split()))
        links = (f"[`{name}`](#{name.replace('.', '').lower()})" for name in found)
        index.append(f"| {topic} | {', '.join(links)} |")
        entries += [f"## {topic}", *(part for pair in found.items() for part in _entry(*pair, 3))]
    return "\n\n".join([OPENING.strip(), "\n".join(index), *entries]) + "\n"


def commands_page() -> str:
    parts = [
        "# Command reference",
        "This page is generated from what `mutant-nb COMMAND --help` prints. The exit status is 0 "
        "for success,\n1 if a notebook, a trainer or the disk failed, 2 for bad input, and 130 "
        "after Ctrl-C.",
    ]
    [commands] = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        rows = ["| Argument | Meaning |", "|---|---|"]
        for action in (action for action in parser._actions if action.dest != "help"):
            values = [action.metavar] if isinstance(action.metavar, str) else action.metavar or []
            spelled = " ".join([", ".join(action.option_strings), *values]).strip()
            needed = action.required and action.nargs != "*"
            meaning = [(action.help or "") % vars(action), "required" * needed]
            rows.append(
                f"| `{spelled}{'...' * (action.nargs in ('+', '*'))}` "
                f"| {'; '.join(filter(None, meaning))} |"
            )
        parts += [f"## `mutant-nb {name}`", parser.description, "\n".join(rows)]
    return "\n\n".join(parts) + "\n"


def pages() -> dict[Path, str]:
    return {FOLDER / "python.md": python_page(), FOLDER / "commands.md": commands_page()}


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page, encoding="utf-8")
