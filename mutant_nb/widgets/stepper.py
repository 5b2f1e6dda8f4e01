"""The view that steps through a tokenizer's merges."""

from collections.abc import Callable
from html import escape

import ipywidgets as w  # type: ignore[import-untyped]

from mutant_nb.charts.cuts import Segmentation, spelled
from mutant_nb.charts.fonts import font_family
from mutant_nb.tokenizer.encode.replay import MergeList, Replay
from mutant_nb.tokenizer.graphemes import clusters
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.widgets.status import note


def _chip(token: bytes) -> str:
    text = escape(spelled(token).replace(" ", "␣"))
    style = f"background:#8882;border-radius:3px;padding:.15em .4em;{font_family(text)}"
    return f'<bdi style="{style}">{text}</bdi>'


class Stepper:
    def __init__(self) -> None:
        self._tokenizer: Tokenizer | None = None
        self._merges: MergeList | None = None
        self._replay = Replay(b"", [])
        self.step = w.IntSlider(0, max=0, description="merges", layout={"flex": "1 1 20em"})
        self.step.observe(self._draw, "value")
        moves: dict[str, Callable[[], int]] = {
            "« Previous change": lambda: max(self._changes(-1), default=0),
            "‹ Back": lambda: self.step.value - 1,
            "Next ›": lambda: self.step.value + 1,
            "Next change »": lambda: min(self._changes(1), default=self.step.max),
        }
        self.buttons = {
            name: w.Button(description=name, layout={"width": "auto"}) for name in moves
        }
        for button in self.buttons.values():
            button.on_click(
                lambda pressed: self.step.set_trait("value", moves[pressed.description]())
            )
        self.view = w.HTML()
        self._controls = w.Box(
            [*self.buttons.values(), self.step], layout={"flex_flow": "row wrap"}
        )
        self.widget = w.VBox([self._controls, self.view])

    def _changes(self, direction: int) -> list[int]:
        """The merges before or after this one that change the text."""
        return [step for step in self._replay.steps if (step - self.step.value) * direction > 0]

    def show(self, tokenizer: Tokenizer | None, text: str) -> None:
        if tokenizer is not self._tokenizer:
            self._tokenizer, self._merges, self.view.value = None, None, ""
            self._controls.layout.display = "none"
            self._merges = MergeList(tokenizer) if tokenizer else None
            self._tokenizer = tokenizer
        if self._merges:
            self._controls.layout.display = "flex"
            self._replay = self._merges.replay(text)
            self.step.max = len(self._merges.pairs)
            self._draw()

    def _draw(self, _: object = None) -> None:
        if not self._merges:
            return
        step, tokens = self.step.value, self._replay.tokens(self.step.value)
        line, merged = "Before any merge, every byte is a token.", None
        if step:
            left, right = self._merges.pairs[step - 1]
            merged, uses = left + right, len(self._replay.tokens(step - 1)) - len(tokens)
            line = (
                f"Merge {step:,} of {self.step.max:,}: {_chip(left)} +&lrm; {_chip(right)} →&lrm; "
                f"{_chip(merged)}, id {self._merges.ids[merged]}. "
                + (f"Uses in this text: {uses:,}." if uses else "This text does not use it.")
            )
        ids = [self._merges.ids[token] for token in tokens]
        cut = Segmentation(clusters(tokens), tokens, ids, merged)
        self.view.value = f"<p>{line}</p>{cut.html()}{note(f'Tokens: {len(tokens):,}')}"
