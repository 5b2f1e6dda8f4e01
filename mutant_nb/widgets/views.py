"""What the playground shows: its status line, its sample of text, scores on it, and merges."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from html import escape
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import ipywidgets as w  # type: ignore[import-untyped]
import polars as pl

from mutant_nb.charts.cuts import Segmentation, clusters, font_family, spelled, wrappable
from mutant_nb.corpus.corpus import Corpus, corpus_of, sample_evenly
from mutant_nb.corpus.datasets import HOLD_OUT_ONE_IN, hold_out, is_data_folder, open_data, unseen
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.languages import CODE, language_name
from mutant_nb.corpus.read import Source, as_corpus, read_corpus
from mutant_nb.corpus.scripts import word_pattern
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import InputError, Notice, TrainingError, collected_notices, notify, plural
from mutant_nb.metrics.evaluate import evaluate
from mutant_nb.runtime.progress import drawn_on
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.widgets.replay import MergeList, Replay

SAMPLE_BYTES = 100_000  # little enough to train on and to score while the user waits
# Shared among all of the starter's languages, the sample would be too thin to learn any.
STARTER_LANGUAGES = ("eng_Latn", "hin_Deva", "tam_Taml", "urd_Arab")

# Both end at whitespace where they can, and keep one huge document from filling the sample.
_PASSAGE = r"(?s).{1,500}(?:\s|$)|.{1,500}"
_SENTENCE = r"\S.{0,300}?(?:[.!?।॥۔؟᱾꯫](?:\s|$)|。|(?m:$))|\S.{0,300}\s|\S.{0,300}"

SENTENCES = 5  # shown for a score
# The scores and the sentences scroll side by side, so a click never opens anything out of sight.
_PANE = {"max_height": "min(55vh, 36em)", "overflow": "auto"}


def note(text: str, colour: str = "") -> str:
    """Text as a paragraph, with a bar of this colour beside it."""
    bar = f"border-left:4px solid {colour};background:{colour}22;padding:.2em .7em" * bool(colour)
    return f'<p style="margin:.3em 0;line-height:1.5;{bar}">{escape(text)}</p>'


class StatusLine:
    """A line for progress, notices and errors, which Jupyter would otherwise hide in its log."""

    def __init__(self) -> None:
        self.widget = w.HTML()

    @contextmanager
    def reporting(self, busy: str = "") -> Iterator[None]:
        """Show `busy` during the block; then its notices, and its error instead of raising it."""
        failure, doing = "", note(busy, "#56B4E9") if busy else ""
        if busy:
            self.widget.value = doing
        bars = drawn_on(lambda html, _: self.widget.set_trait("value", doing + html))
        with bars, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", Notice)
            try:
                yield
            except (InputError, TrainingError) as error:
                failure = str(error)
            except KeyboardInterrupt:
                failure = "Stopped. Change a setting to start again."
            except Exception as error:
                failure = f"{type(error).__name__}: {error}"
        notices = dict.fromkeys(str(found.message) for found in caught if found.category is Notice)
        shown = [note(notice, "#E69F00") for notice in notices]
        if failure:
            shown.append(f'<div class="mutant-nb-error">{note(failure, "#D55E00")}</div>')
        self.widget.value = "".join(shown)


@dataclass(frozen=True)
class TextSample:
    train: Corpus
    test: Corpus  # sentences, none of them in `train`

    def describe(self) -> str:
        size = self.train.size
        names = list(map(language_name, self.train.languages))
        languages = ", ".join(names) if len(names) <= 6 else f"{len(names)} languages"
        return f"{size / 1000:,.{0 if size > 9999 else 2}f} KB of {self.train.name} ({languages})"


def choose_sample(
    corpus: Source | None, languages: Iterable[str] | None, test: Source | None
) -> TextSample:
    """Sample a corpus, a data folder or the starter. Without `test`, hold some of it out."""
    if corpus is None:
        corpus, languages = read_corpus(name="starter text"), languages or STARTER_LANGUAGES
        passages = {code: text for code, text in starter_test_text().items() if code != CODE}
        test = read_corpus(passages, name="UDHR") if test is None else test
    elif isinstance(corpus, str | os.PathLike) and is_data_folder(Path(corpus).expanduser()):
        data = open_data(corpus, None, ReadOptions())
        if data.train is None:
            raise InputError(f"{corpus}: train/ holds no text. Add some.")
        corpus, test = data.train, data.tests[0] if test is None else test
    source = as_corpus(corpus)
    train = _sample(source.select(languages) if languages else source, _PASSAGE)
    if test is None:
        ample = [code for code in train.languages if len(train.texts(code)) >= HOLD_OUT_ONE_IN]
        train, test = hold_out(train, ample)
    held = as_corpus(test)
    sentences = unseen(_sample(held, _SENTENCE), train) if held else held
    return TextSample(train, _without_empty_languages(sentences))


def _sample(corpus: Corpus, part: str) -> Corpus:
    """Whole documents first, so that a large corpus is never cut up in full."""
    chosen = sample_evenly(corpus, SAMPLE_BYTES)
    cut = pl.col("text").str.head(SAMPLE_BYTES).str.extract_all(part).explode().drop_nulls()
    cut = cut.str.strip_chars() if part == _SENTENCE else cut
    parts = {code: chosen.texts(code).to_frame().select(cut)["text"] for code in chosen.languages}
    return _without_empty_languages(sample_evenly(corpus_of(parts, corpus.name), SAMPLE_BYTES))


def _without_empty_languages(corpus: Corpus) -> Corpus:
    texts = {code: corpus.texts(code) for code in corpus.languages}
    return corpus_of({code: kept for code, kept in texts.items() if len(kept)}, corpus.name)


def _costliest_sentences(tokenizer: Tokenizer, test: Corpus, language: str) -> pl.DataFrame:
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


def _grid_cell(text: str, style: str = "") -> str:
    return f'<div style="line-height:1.5;overflow-wrap:normal;{style}">{wrappable(text)}</div>'


def _heading() -> Any:
    return w.HTML().add_class("mutant-nb-heading")


class _Scored(NamedTuple):
    by_language: dict[str, str]
    notices: list[str]


class LanguageScores:
    """Each language's fertility as a grid of buttons, and the sentences behind a score."""

    def __init__(self, texts: TextSample, on_pick: Callable[[str], None]) -> None:
        self._test, self._on_pick = texts.test, on_pick
        self._languages = sorted(
            texts.test.languages,  # those trained on come first
            key=lambda code: (code not in texts.train.languages, language_name(code)),
        )
        self._scored: WeakKeyDictionary[Tokenizer, _Scored] = WeakKeyDictionary()
        self._shown: dict[str, Tokenizer] = {}
        self._open: tuple[int, str] | None = None  # a column and a language
        self._names = [
            w.HTML(_grid_cell(language_name(code))).add_class("mutant-nb-name")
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
            raise InputError("Too little text to hold any out. Add text, or pass test=.")
        scores = {name: self._score(tokenizer) for name, tokenizer in tokenizers.items()}
        if tokenizers == self._shown:
            return
        # The open sentences stay with their tokenizer, wherever its column goes.
        opened = list(self._shown)[self._open[0]] if self._open and self._shown else ""
        for column, (name, scored) in enumerate(scores.items()):
            if column + 1 == len(self._headings):
                self._add_column(column)
            title = f"{name} ⚠" if scored.notices else name
            self._headings[column + 1].value = _grid_cell(
                title, "text-align:center;font-weight:bold"
            )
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
        table = _costliest_sentences(tokenizer, self._test, language)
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


def _chip(token: bytes) -> str:
    text = escape(spelled(token).replace(" ", "␣"))
    style = f"background:#8882;border-radius:3px;padding:.15em .4em;{font_family(text)}"
    return f'<bdi style="{style}">{text}</bdi>'


class MergeStepper:
    """A text after each of a tokenizer's merges in turn."""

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
