"""The tokenizers to compare with: a tick for each, and a box that adds more."""

from collections.abc import Callable
from html import escape
from typing import Any

import ipywidgets as w  # type: ignore[import-untyped]

from mutant_nb.errors import UnavailableError
from mutant_nb.tokenizer.baselines import BASELINES, PREFIX, PRETRAINED, baseline_path
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.widgets.status import Status


def usual_rivals() -> list[str]:
    """Only what needs no network."""
    try:
        baseline_path("llama4")
    except UnavailableError:
        return [PREFIX + PRETRAINED]
    return [PREFIX + PRETRAINED, PREFIX + "llama4"]


class Shelf:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._tokenizers: dict[str, Tokenizer] = {}
        self.ticks: dict[str, Any] = {}
        self.status = Status()
        self.source = w.Combobox(
            options=BASELINES, placeholder="Add a baseline, path or hub id", continuous_update=False
        )
        self.source.observe(self._load, "value")
        self._box = w.Box([self.source], layout={"flex_flow": "row wrap"})
        self.widget = w.VBox([self._box, self.status.widget]).add_class("mutant-nb-shelf")

    @property
    def chosen(self) -> dict[str, Tokenizer]:
        return {name: t for name, t in self._tokenizers.items() if self.ticks[name].value}

    def add(self, tokenizer: Tokenizer) -> None:
        name = tokenizer.name
        if name in self._tokenizers and self._tokenizers[name].fingerprint != tokenizer.fingerprint:
            name = f"{name}@{tokenizer.fingerprint[:6]}"
        if name not in self.ticks:
            self._tokenizers[name] = tokenizer
            # A checkbox would typeset its description, so the name goes in a label of plain text.
            tick = self.ticks[name] = w.Checkbox(False, indent=False, layout={"width": "auto"})
            tick.observe(lambda _: self._on_change(), "value")
            label = w.HTML(escape(name), layout={"margin": "2px 1.2em 2px 0"})
            self._box.children = [*self._box.children[:-1], w.HBox([tick, label]), self.source]
        self.ticks[name].value = True

    def _load(self, _: object) -> None:
        source = self.source.value.strip()
        with self.status.reporting(source and f"Loading {source}…"):
            if source:
                self.add(load(source))
                self.source.value = ""
