"""The view of each language's score, and of the sentences behind it."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import ipywidgets as w  # type: ignore[import-untyped]
import polars as pl

from mutant_nb.charts.cuts import Segmentation, wrappable
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.languages import language_name
from mutant_nb.corpus.words import word_pattern
from mutant_nb.errors import CorpusError, collected_notices, notify, plural
from mutant_nb.metrics.evaluate import evaluate
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.widgets.status import note
from mutant_nb.widgets.text import Texts

SENTENCES = 5
# The scores and the sentences scroll side by side, so a click never opens anything out of sight.
_PANE = {"max_height": "min(55vh, 36em)", "overflow": "auto"}


def costliest(tokenizer: Tokenizer, test: Corpus, language: str) -> pl.DataFrame:
    """Sentences by `excess`: their tokens, less what their words take at the language's average.

    Ranked by tokens alone, the longest would lead; by tokens per word, the shortest.
    """
    texts = test.texts(language)
    tokens, words = pl.col("tokens"), pl.col("words")
    table = texts.to_frame().with_columns(
        tokens=pl.Series([len(tokenizer.tokens(text)) for text in texts]),
        words=texts.str.count_matches(word_pattern(language)).cast(pl.Int64),
    )
    table = table.with_columns(excess=tokens - words * tokens.sum() / words.sum())
    return table.sort("excess", "text", descending=[True, False])


def _cell(text: str, style: str = "") -> str:
    return f'<div style="line-height:1.5;overflow-wrap:normal;{style}">{wrappable(text)}</div>'


def _heading() -> Any:
    return w.HTML().add_class("mutant-nb-heading")


class _Scored(NamedTuple):
    by_language: dict[str, str]
    notices: list[str]


class Costs:
    def __init__(self, texts: Texts, on_pick: Callable[[str], None]) -> None:
        self._test, self._on_pick = texts.test, on_pick
        self._languages = sorted(
            texts.test.languages,  # those trained on come first
            key=lambda code: (code not in texts.train.languages, language_name(code)),
        )
        self._scored: WeakKeyDictionary[Tokenizer, _Scored] = WeakKeyDictionary()
        self._shown: dict[str, Tokenizer] = {}
        self._open: tuple[int, str] | None = None  # a column and a language
        self._names = [
            w.HTML(_cell(language_name(code))).add_class("mutant-nb-name")
            for code in self._languages
        ]
        self._headings: list[Any] = [_heading().add_class("mutant-nb-name")]
        #: By column and language. Columns are reused, because making widgets is slow.
        self.buttons: dict[tuple[int, str], Any] = {}
        self._narrow = w.Layout(width="auto", height="22px", padding="0 4px")
        self._grid = w.GridBox(
            layout={"flex": "0 1 auto", "grid_auto_rows": "max-content", **_PANE}
        )
        self._texts: list[str] = []
        self.heading = w.HTML()
        self.sentences = [w.HTML(layout={"flex": "1 1 0"}) for _ in range(SENTENCES)]
        self.picks = [self._button("Try it") for _ in self.sentences]
        for rank, button in enumerate(self.picks):
            button.on_click(partial(self._pick, rank))
        self._rows = [
            w.HBox(row, layout={"flex": "none"})
            for row in zip(self.sentences, self.picks, strict=True)
        ]
        self._list = w.VBox(layout={"flex": "1 0 21em", "margin": "0 0 0 1em"})
        # They take turns, so that new sentences never start half scrolled away.
        self._panes = cycle([w.VBox(layout=_PANE), w.VBox(layout=_PANE)])
        both = w.HBox([self._grid, self._list])
        about = "Tokens per word on test text (lower is better). Click a score for its sentences."
        self.widget = w.VBox([w.HTML(note(about)), both])

    def show(self, tokenizers: Mapping[str, Tokenizer]) -> None:
        if not self._languages:
            raise CorpusError("Too little text to hold any out. Add text, or pass test=.")
        scores = {name: self._score(tokenizer) for name, tokenizer in tokenizers.items()}
        if tokenizers == self._shown:
            return
        # The open sentences stay with their tokenizer, wherever its column goes.
        opened = list(self._shown)[self._open[0]] if self._open and self._shown else ""
        for column, (name, scored) in enumerate(scores.items()):
            if column + 1 == len(self._headings):
                self._add_column(column)
            title = f"{name} ⚠" if scored.notices else name
            self._headings[column + 1].value = _cell(title, "text-align:center;font-weight:bold")
            for language, score in scored.by_language.items():
                self.buttons[column, language].description = score
        self._shown, columns = dict(tokenizers), range(len(tokenizers))
        cells = self._headings[: len(columns) + 1]
        for label, language in zip(self._names, self._languages, strict=True):
            cells += [label, *(self.buttons[column, language] for column in columns)]
        widths = ["minmax(min-content, 11em)", *["minmax(min-content, 6em)"] * len(columns)]
        self._grid.layout.grid_template_columns = " ".join(widths)
        self._grid.children = cells
        self._list.children = []
        if tokenizers:
            column = list(tokenizers).index(opened) if opened in tokenizers else 0
            self._open_cell(column, self._open[1] if self._open else self._languages[0])

    def _button(self, text: str) -> Any:
        return w.Button(description=text, layout=self._narrow).add_class("mutant-nb-low")

    def _add_column(self, column: int) -> None:
        self._headings.append(_heading())
        for language in self._languages:
            button = self.buttons[column, language] = self._button("")
            button.on_click(partial(self._open_cell, column, language))

    def _score(self, tokenizer: Tokenizer) -> _Scored:
        """Each time, it gives the notices that belong to these scores."""
        if scored := self._scored.get(tokenizer):
            for message in scored.notices:
                notify(message)
            return scored
        with collected_notices() as notices:
            results = evaluate([tokenizer], self._test, metrics=["fertility"], resamples=0)
        rows = results.select("language", "value", "flagged").iter_rows()
        scores = {
            language: "loses text" if flagged else f"{value:.2f}"
            for language, value, flagged in rows
        }
        self._scored[tokenizer] = scored = _Scored(scores, notices)
        return scored

    def _open_cell(self, column: int, language: str, _: object = None) -> None:
        if self._open:
            self.buttons[self._open].button_style = ""
        self._open = column, language
        self.buttons[self._open].button_style = "primary"
        name, tokenizer = list(self._shown.items())[column]
        table = costliest(tokenizer, self._test, language)
        self._texts = table["text"].head(SENTENCES).to_list()
        self.heading.value = note(
            f"{language_name(language)} under {name}: the costliest {len(self._texts)} of "
            f"{plural(table.height, 'sentence')}, by tokens beyond the average for as many words."
        )
        for view, (text, tokens, words, excess) in zip(self.sentences, table.rows(), strict=False):
            figures = f"<b>{excess:+.1f}</b> · tokens: {tokens:,} · words: {words:,}"
            view.value = figures + Segmentation.of(tokenizer, text).html()
        pane = next(self._panes)
        pane.children = [self.heading, *self._rows[: len(self._texts)]]
        self._list.children = [pane]

    def _pick(self, rank: int, _: object) -> None:
        self._on_pick(self._texts[rank])
