"""`playground`: the text box, the tokenizers, and three views of them."""

from collections.abc import Iterable
from typing import Any

import ipywidgets as w  # type: ignore[import-untyped]

from mutant_nb.charts.cuts import Segmentation, side_by_side
from mutant_nb.corpus.read import Source
from mutant_nb.errors import SettingError, notify
from mutant_nb.tokenizer.load import load, load_all, one_or_many
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.widgets.costs import Costs
from mutant_nb.widgets.shelf import Shelf, usual_rivals
from mutant_nb.widgets.status import Status, note
from mutant_nb.widgets.stepper import Stepper
from mutant_nb.widgets.text import Texts, choose_texts
from mutant_nb.widgets.trainer import Trainer

EXAMPLE = (
    "The children read a book by the river.\n"
    "बच्चे नदी के किनारे किताब पढ़ते हैं।\n"
    "بچے دریا کے کنارے کتاب پڑھتے ہیں۔"
)
MAX_CHARACTERS = 2000  # so that a pasted book cannot freeze the page
TOKENS, MERGES, LANGUAGES = range(3)

_STYLE = """<style>
.mutant-nb textarea { unicode-bidi: plaintext; font: 1.15em/1.6 sans-serif; }
.mutant-nb .widget-html-content { min-width: 0; }
.mutant-nb .mutant-nb-low { line-height: 1; }
</style>"""
_KEY = (
    "Hover over a token for its id and bytes. A dotted line marks cuts inside a grapheme, and "
    "the small figure counts its tokens."
)


class Playground:
    def __init__(self, texts: Texts, rivals: list[Tokenizer], text: str) -> None:
        self._ready = False
        self.text = w.Textarea(text, rows=3, placeholder="Type here", layout={"width": "auto"})
        self.trainer = Trainer(texts.train, self._refresh)
        self.shelf = Shelf(self._refresh)
        self.keep = w.Button(description="Keep to compare", layout={"width": "auto"})
        self.tokens, self.stepper = w.HTML(), Stepper()
        self.costs = Costs(texts, self._try)
        self.status = Status()
        views = [w.VBox([self.tokens, w.HTML(note(_KEY))]), self.stepper.widget, self.costs.widget]
        self.tabs = w.Tab(views, titles=["Tokens", "Merges", "Languages"])
        heading = w.HTML(note(f"Yours trains on {texts.describe()}."))
        parts = [w.HBox([heading, self.keep]), self.trainer.widget, self.shelf.widget, self.text]
        self.widget = w.VBox([w.HTML(_STYLE), *parts, self.status.widget, self.tabs])
        self.widget.add_class("mutant-nb")

        self.text.observe(self._refresh, "value")
        self.tabs.observe(self._refresh, "selected_index")
        self.keep.on_click(self._keep)
        for rival in rivals:
            self.shelf.add(rival)
        self._ready = True
        self.trainer.train()

    @property
    def tokenizer(self) -> Tokenizer | None:
        """What the sliders last trained, to save or evaluate; None if they gave an error."""
        return self.trainer.tokenizer

    def _repr_mimebundle_(self, **options: Any) -> Any:
        plain = {"text/plain": "<the playground: run this cell in JupyterLab>"}
        return self.widget._repr_mimebundle_(**options) | plain

    def _refresh(self, _: object = None) -> None:
        """Draw the open view only: the others may take longer than a keystroke."""
        if not self._ready:
            return
        self.keep.disabled = self.tokenizer is None
        yours = {f"{self.tokenizer.name} (yours)": self.tokenizer} if self.tokenizer else {}
        chosen, text = yours | self.shelf.chosen, self.text.value[:MAX_CHARACTERS]
        with self.status.reporting("Scoring…" if self.tabs.selected_index == LANGUAGES else ""):
            if len(self.text.value) > MAX_CHARACTERS:
                notify(f"Showing the first {MAX_CHARACTERS:,} characters. For more, use evaluate.")
            if self.tabs.selected_index == MERGES:
                self.stepper.show(self.tokenizer, text)
            elif self.tabs.selected_index == LANGUAGES:
                self.costs.show(chosen)
            else:
                self.tokens.value = side_by_side(
                    {name: Segmentation.of(tokenizer, text) for name, tokenizer in chosen.items()}
                )

    def _keep(self, _: object) -> None:
        if self.tokenizer:
            self.shelf.add(load(self.tokenizer, name=self.trainer.label()))

    def _try(self, sentence: str) -> None:
        self.text.value = sentence
        self.tabs.selected_index = TOKENS


def playground(
    tokenizers: object = None,
    corpus: Source | None = None,
    *,
    languages: Iterable[str] | None = None,
    test: Source | None = None,
    text: str = EXAMPLE,
) -> Playground:
    """Type text, train with sliders, and compare. Make this the last line of a cell.

    `tokenizers` are rivals: anything that `load` takes. Yours trains on about 100 KB of `corpus`
    (by default the starter), in these `languages`. Languages are scored on `test`, or else on
    text that is held out.
    """
    if not isinstance(text, str):
        raise SettingError(f"text must be a string; got {type(text).__name__}.")
    if tokenizers is None:
        tokenizers = usual_rivals()
    sources = one_or_many(tokenizers)
    return Playground(choose_texts(corpus, languages, test), load_all(sources), text)
