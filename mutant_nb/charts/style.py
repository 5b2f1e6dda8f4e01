"""What the charts share: a tokenizer's colour and shape, labels, titles, and how they are shown."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import altair as alt
import polars as pl
from altair.utils import update_nested
from altair.utils.html import TEMPLATES

from mutant_nb.corpus.languages import language_name
from mutant_nb.metrics.definitions import described, metric_of

# The newest kind that JupyterLab draws by itself, with no network. Our charts need nothing newer.
CHART_MIME = "application/vnd.vegalite.v5+json"
WIDTH = 560
ROW = 20

# Okabe and Ito's colours, then Paul Tol's: both suit colour-blind readers.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#56B4E9", "#E69F00", "#CC79A7", "#000000"),
    *("#999933", "#882255", "#332288", "#888888", "#44AA99", "#AA4499", "#117733"),
    *("#CC6677", "#DDCC77", "#661100", "#6699CC"),
)
_ALIKE = {0: 3, 3: 0, 1: 4, 4: 1}  # the two blues and the two oranges
SHAPES = ("circle", "square", "diamond", "triangle-up", "cross")
# The usual tokenizers look the same in every chart, whatever else is in it.
_USUAL_TOKENIZERS = (
    *("mutant-indic", "llama4", "mutant", "bpe_frequency", "unigram_lm"),
    *("llama3", "tekken", "xlm-r", "gpt2", "fewest_tokens"),
)
# JupyterLab Dark turns a chart's ground dark, and leaves its numbers and lines black. Our colours
# are chosen for white, so each chart states the defaults that this theme would change.
_ON_WHITE: dict[str, Any] = {
    "background": "white",
    "view": {"stroke": "#ddd"},
    "title": {"color": "black", "subtitleColor": "black"},
    "style": {"guide-label": {"fill": "black"}, "guide-title": {"fill": "black"}},
    "axis": {"domainColor": "#888", "gridColor": "#ddd", "tickColor": "#888"},
}
Marks = tuple[alt.Scale, alt.Scale]  # colours and shapes
_fixed_slots: ContextVar[Mapping[str, int] | None] = ContextVar("slots", default=None)


def slots(tokenizers: Iterable[str]) -> Mapping[str, int]:
    """Each name's place in `COLOURS` and `SHAPES`."""
    return _fixed_slots.get() or shared_slots([tokenizers])


def shared_slots(groups: Iterable[Iterable[str]]) -> dict[str, int]:
    """One slot for each name, such that no two that appear in a group together share one."""
    lists = [list(dict.fromkeys(group)) for group in groups]
    taken = {
        name: _USUAL_TOKENIZERS.index(name)
        for names in lists
        for name in names
        if name in _USUAL_TOKENIZERS
    }
    for name in (name for names in lists for name in names if name not in taken):
        used = {taken.get(other) for names in lists if name in names for other in names}
        alike = {_ALIKE.get(slot) for slot in used if slot is not None}
        distinct = (slot for slot in range(7) if slot not in used | alike)
        taken[name] = next(chain(distinct, (slot for slot in count() if slot not in used)))
    return taken


@contextmanager
def using_slots(fixed: Mapping[str, int]) -> Iterator[None]:
    """Charts made within this block take their colours from these slots."""
    token = _fixed_slots.set(fixed)
    try:
        yield
    finally:
        _fixed_slots.reset(token)


def marks(results: pl.DataFrame, shown: list[str] | None = None) -> Marks:
    """Colour and shape scales. Slots come from all of `results`, so a subset keeps its look."""
    if shown is None:
        shown = results["tokenizer"].unique(maintain_order=True).to_list()
    slot = slots(results["tokenizer"])
    return (
        alt.Scale(domain=shown, range=[COLOURS[slot[name] % len(COLOURS)] for name in shown]),
        alt.Scale(domain=shown, range=[SHAPES[slot[name] % len(SHAPES)] for name in shown]),
    )


def axis_title(metric: str, qualifier: str, results: pl.DataFrame) -> str:
    """A metric of the user's own is known only by its `results`."""
    return f"{title_of(metric, results)}{qualifier} ({metric_of(results, metric).better} is better)"


def title_of(metric: str, results: pl.DataFrame) -> str:
    titles = described(results.filter(metric=metric))["title"].unique()
    return str(titles[0]) if len(titles) == 1 else metric_of(results, metric).title


def with_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `label`: the language's name, with its dataset and its unit where those could mislead."""
    names = {code: language_name(code) for code in rows["language"].unique()}
    name = pl.col("language").replace_strict(names, return_dtype=pl.String)
    # A qualified name, such as "unimorph (inferred)", must go wherever its figures do.
    qualified = pl.col("dataset").str.ends_with(")")
    repeated = qualified | (pl.struct("dataset", "language").n_unique().over(name) > 1)
    label = pl.when(repeated).then(name + " · " + pl.col("dataset")).otherwise(name)
    unit = described(rows)["unit"] if "metric" in rows.columns else ""
    return rows.with_columns(label=label + pl.lit(unit).str.replace(".+", ", per $0"))


def inline(rows: pl.DataFrame) -> alt.InlineData:
    """Rows as the chart's own data, which Altair's limit of 5,000 rows does not apply to."""
    return alt.InlineData(values=rows.to_dicts())


def draw_offline() -> None:
    """Altair's default renderer fetches its scripts from the web."""

    def render(spec: dict[str, Any], **_: object) -> dict[str, object]:
        spec = {key: value for key, value in spec.items() if key != "$schema"}
        spec["config"] = update_nested(_ON_WHITE, spec.get("config", {}), copy=True)
        return {CHART_MIME: spec, "text/plain": "<a chart: run the cell, or trust the notebook>"}

    alt.renderers.register("mutant-nb", render)
    alt.renderers.enable("mutant-nb")


@dataclass(frozen=True)
class _EscapingTemplate:
    """Altair puts a chart's JSON in a script as it is, where `</script>` in a name would end it."""

    template: Any

    def render(self, *, spec: str, embed_options: str, **values: Any) -> str:
        options = json.loads(embed_options)
        if re.search("<[A-Za-z/!]", spec) and (menu := options.get("actions", True)):
            # These two entries of a chart's menu write its JSON into a new window as HTML.
            hidden = {"source": False, "compiled": False}
            options["actions"] = (menu if isinstance(menu, dict) else {}) | hidden
        values |= {"spec": spec.replace("<", r"\u003c"), "embed_options": json.dumps(options)}
        return str(self.template.render(**values))


def escape_specs() -> None:
    """The JSON means the same. A subclass would not do: layering gives Altair's own classes."""
    TEMPLATES.update({name: _EscapingTemplate(page) for name, page in TEMPLATES.items()})  # type: ignore[misc]
