"""`playground`: the text box, the tokenizers, and three views of them."""

from collections.abc import Iterable
from typing import Any

import ipywidgets as w  # type: ignore[import-untyped]

from mutant_nb.charts.cuts import Segmentation, side_by_side
from mutant_nb.charts.fonts import font_family
from mutant_nb.corpus.read import Source
from mutant_nb.errors import SettingError, notify
from mutant_nb.runtime.calls import public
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
.mutant-nb :is(.mutant-nb-heading, .mutant-nb-name) {
  position: sticky; z-index: 1; margin: 0; padding: 2px 4px;
  background: var(--jp-layout-color1, white);
}
.mutant-nb .mutant-nb-name { left: 0; }
.mutant-nb .mutant-nb-heading { top: 0; z-index: 2; }
.mutant-nb .mutant-nb-heading.mutant-nb-name { z-index: 3; }
.mutant-nb .mutant-nb-heading .widget-html-content { align-self: end; }
/* The kernel hears that the box is empty only once the user has left it. */
.mutant-nb-shelf:has(input[type=text]:placeholder-shown) .mutant-nb-error { display: none; }
</style>"""
_KEY = (
    "Hover over a token for its id and bytes. A dotted line marks cuts inside a grapheme, and "
    "the small figure counts its tokens."
)


class Playground:
    def __init__(self, texts: Texts, rivals: list[Tokenizer], text: str) -> None:
        self._ready = False
        self.text = w.Textarea(text, rows=3, placeholder="Type here", layout={"width": "auto"})
        self._box_class, self._font = f"mutant-nb-{self.text.model_id}", w.HTML()
        self.text.add_class(self._box_class)
        #: What was typed before each "Try it", and the sentence that last took its place.
        self._typed: list[str] = []
        self._tried: str | None = None
        self.back = w.Button(
            description="↩ Back to my text", layout={"width": "max-content", "display": "none"}
        )
        self.trainer = Trainer(texts.train, self._refresh)
        self.shelf = Shelf(self._refresh)
        self.keep = w.Button(description="Keep to compare", layout={"flex": "none"})
        self.tokens, self.stepper = w.HTML(), Stepper()
        self.costs = Costs(texts, self._try)
        self.status = Status()
        views = [w.VBox([self.tokens, w.HTML(note(_KEY))]), self.stepper.widget, self.costs.widget]
        self.tabs = w.Tab(views, titles=["Tokens", "Merges", "Languages"])
        heading = w.HTML(note(f"Yours trains on {texts.describe()}."))
        parts = [w.HBox([heading, self.keep]), self.trainer.widget, self.shelf.widget, self.text]
        styles = w.Box([w.HTML(_STYLE), self._font], layout={"display": "none"})
        self.widget = w.VBox([styles, *parts, self.back, self.status.widget, self.tabs])
        self.widget.add_class("mutant-nb")

        self.text.observe(self._refresh, "value")
        self.tabs.observe(self._refresh, "selected_index")
        self.keep.on_click(self._keep)
        self.back.on_click(self._go_back)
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
        rule = f".mutant-nb .{self._box_class} textarea {{ {font_family(text)} }}"
        self._font.value = f"<style>{rule}</style>"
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
        if self.text.value not in ("", self._tried, sentence):
            self._typed.append(self.text.value)
            self.back.layout.display = None
        self.text.value = self._tried = sentence
        self.tabs.selected_index = TOKENS

    def _go_back(self, _: object) -> None:
        if self._typed:
            self.text.value, self._tried = self._typed.pop(), None
        self.back.layout.display = None if self._typed else "none"


@public
def playground(
    tokenizers: object = None,
    corpus: Source | None = None,
    *,
    languages: Iterable[str] | None = None,
    test: Source | None = None,
    text: str = EXAMPLE,
) -> Playground:
    """Type text, train with sliders, and compare. Make it the last line of a cell.

    Args:
        tokenizers: The rivals, as `load` takes them. The default is "mutant-indic", with "llama4"
            if that is installed.
        corpus: Text or a data folder. About 100 KB of it is trained on, drawn evenly from the
            languages. The default is the starter.
        languages: Those to train on. The default is all, or of the starter English, Hindi, Tamil
            and Urdu.
        test: Text to score; about 100 KB is used. The default is the first test set of the data
            folder or the starter, or else a tenth of the corpus that is held out.
        text: What the box starts with.

    Returns:
        The widget. Its `tokenizer` is what the sliders last trained.

    Example:
        >>> play = mn.widgets.playground("llama4", "sample/", languages=["hi", "ta"])
        >>> play
    """
    if not isinstance(text, str):
        raise SettingError(f"text must be a string; got {type(text).__name__}.")
    if tokenizers is None:
        tokenizers = usual_rivals()
    sources = one_or_many(tokenizers)
    return Playground(choose_texts(corpus, languages, test), load_all(sources), text)
