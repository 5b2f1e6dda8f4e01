"""`playground` and its controls: the text box, the rivals, and the sliders that train."""

from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import ipywidgets as w  # type: ignore[import-untyped]

from mutant_nb.charts.cuts import Segmentation, font_family, side_by_side
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.read import Source
from mutant_nb.errors import InputError, UnavailableError, notify
from mutant_nb.runtime.calls import public
from mutant_nb.tokenizer.baselines import BASELINES, PREFIX, PRETRAINED, baseline_path
from mutant_nb.tokenizer.load import distinct_names, load, load_all, one_or_many
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.recipe import ALGORITHMS, default_recipe
from mutant_nb.training.train import train
from mutant_nb.widgets.views import (
    LanguageScores,
    MergeStepper,
    StatusLine,
    TextSample,
    choose_sample,
    note,
)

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
.mutant-nb table { border-collapse: collapse; width: 100%; }
.mutant-nb td { padding: .3em .7em; border-bottom: 1px solid #8884; }
.mutant-nb td:not(:last-child) { width: 1%; }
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

VOCAB_SIZE = 2000
#: Least, most and step. Any other number runs from 0 to four times its default.
_RANGES: dict[str, tuple[float, float, float]] = {
    "vocab_size": (300, 8000, 100),
    "transition": (0.1, 1, 0.05),
    "max_words": (1, 8, 1),
    "min_count": (1, 20, 1),
    "beta": (0, 2, 0.05),
    "discount": (0, 3, 0.05),
    "subwords": (0.5, 3, 0.1),
    "superwords": (0, 3, 0.1),
    "rounds": (1, 20, 1),
    "burst": (0, 1, 0.05),
    "cohesion": (0, 1, 0.05),
    "order": (0, 5, 1),
    "threshold": (0, 8, 0.1),
    "min_length": (1, 16, 1),
    "max_length": (1, 64, 1),
}
_PATCH_SMOOTHING = (0.01, 1, 0.01)
_NO_SLIDER = ("reserved", "multiple_of", "trainer_version")
_WIDE_LABEL = {"style": {"description_width": "6.5em"}}


@public
def playground(
    tokenizers: object = None,
    corpus: Source | None = None,
    *,
    languages: Iterable[str] | None = None,
    test: Source | None = None,
    text: str = EXAMPLE,
) -> "Playground":
    """Type text, train with sliders, and compare. Make it the last line of a cell.

    Args:
        tokenizers: The rivals, as `load` takes them, or algorithms to train. The default is
            "mutant-indic", with "llama4" if that is installed.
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
        raise InputError(f"text must be a string; got {type(text).__name__}.")
    sources = usual_rivals() if tokenizers is None else one_or_many(tokenizers)
    algorithms = [source for source in sources if isinstance(source, str) and source in ALGORITHMS]
    rivals = load_all(source for source in sources if source not in algorithms)
    play = Playground(choose_sample(corpus, languages, test), rivals, text)
    for algorithm in algorithms:
        play.shelf.add(play.trainer.rival(algorithm))
    return play


def usual_rivals() -> list[str]:
    """Only what needs no network."""
    try:
        baseline_path("llama4")
    except UnavailableError:
        return [PREFIX + PRETRAINED]
    return [PREFIX + PRETRAINED, PREFIX + "llama4"]


class Playground:
    """The controls above, and three views of the text below."""

    def __init__(self, texts: TextSample, rivals: list[Tokenizer], text: str) -> None:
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
        self.trainer = TrainingControls(texts.train, self._refresh)
        self.shelf = RivalPicker(self._refresh, self.trainer.rival)
        self.keep = w.Button(description="Keep to compare", layout={"flex": "none"})
        self.tokens, self.stepper = w.HTML(), MergeStepper()
        self.costs = LanguageScores(texts, self._try)
        self.status = StatusLine()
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


class RivalPicker:
    """The tokenizers to compare with: a tick for each, and a box that adds more."""

    def __init__(self, on_change: Callable[[], None], trained: Callable[[str], Tokenizer]) -> None:
        self._on_change, self._trained = on_change, trained
        self._tokenizers: dict[str, Tokenizer] = {}
        self.ticks: dict[str, Any] = {}
        self.status = StatusLine()
        self.source = w.Combobox(
            options=[*BASELINES, *ALGORITHMS],
            placeholder="Add a baseline, algorithm, path or hub id",
            continuous_update=False,
        )
        self.source.observe(self._load, "value")
        self._box = w.Box([self.source], layout={"flex_flow": "row wrap"})
        self.widget = w.VBox([self._box, self.status.widget]).add_class("mutant-nb-shelf")

    @property
    def chosen(self) -> dict[str, Tokenizer]:
        return {name: t for name, t in self._tokenizers.items() if self.ticks[name].value}

    def add(self, tokenizer: Tokenizer) -> None:
        name = tokenizer.name
        while (other := self._tokenizers.get(name)) and other.fingerprint != tokenizer.fingerprint:
            name = distinct_names(load(t, name=name) for t in (other, tokenizer))[1].name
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
                self.add(self._trained(source) if source in ALGORITHMS else load(source))
                self.source.value = ""


class TrainingControls:
    """A menu of algorithms, and a slider for each of their numbers. A change trains again."""

    def __init__(self, corpus: Corpus, on_trained: Callable[[], None]) -> None:
        self._corpus, self._on_trained = corpus, on_trained
        #: None while the settings give an error.
        self.tokenizer: Tokenizer | None = None
        self._compiled, self._size = False, VOCAB_SIZE
        self.status = StatusLine()
        self.algorithm = w.Dropdown(
            options=list(ALGORITHMS), description="algorithm", **_WIDE_LABEL
        )
        self.settings: dict[str, Any] = {}
        self._box = w.Box(layout={"flex_flow": "row wrap"})
        self.widget = w.VBox([self._box, self.status.widget])
        self._lay_out()
        self.algorithm.observe(self._choose, "value")

    def _lay_out(self) -> None:
        algorithm, old = self.algorithm.value, self.settings
        defaults, self.settings = default_recipe(algorithm).settings(), {}
        if "pretokenizer" in defaults:
            self.settings["pretokenizer"] = w.Dropdown(
                options=list(PRETOKENIZERS),
                value=defaults["pretokenizer"],
                description="pretokenizer",
                **_WIDE_LABEL,
            )
        # The size carries over, so that one algorithm can be compared with the next.
        self._size = old["vocab_size"].value if "vocab_size" in old else self._size
        for name, usual in defaults.items():
            if type(usual) in (int, float) and name not in _NO_SLIDER:
                start = self._size if name == "vocab_size" else usual
                self.settings[name] = _slider(algorithm, name, usual, start)
        for control in self.settings.values():
            control.observe(self.train, "value")
        self._box.children = [self.algorithm, *self.settings.values()]
        for control in old.values():
            control.close()

    def _choose(self, _: object) -> None:
        self._lay_out()
        self.train()

    def train(self, _: object = None) -> None:
        algorithm = self.algorithm.value
        settings = {name: control.value for name, control in self.settings.items()}
        engines = ALGORITHMS[algorithm].engines if "vocab_size" in settings else ()
        # Both engines learn the same merges. Ours is quicker, but not worth a wait to compile.
        if self._compiled and "numba" in engines:
            settings["engine"] = "numba"
        self.tokenizer, busy = None, f"Training {algorithm}…"
        if not self._compiled and engines == ("numba",):
            busy += " The first time ever, this compiles for under a minute."
        with self.status.reporting(busy):
            self.tokenizer = train(self._corpus, algorithm, **settings)
            self._compiled |= self.tokenizer.recipe["settings"].get("engine") == "numba"
        self._on_trained()

    def rival(self, algorithm: str) -> Tokenizer:
        """Another algorithm with its defaults, on the same text and at the same size."""
        if not ALGORITHMS[algorithm].has_vocabulary:
            return train(self._corpus, algorithm)
        size = self.settings["vocab_size"].value if "vocab_size" in self.settings else self._size
        trained = train(self._corpus, algorithm, size)
        return load(trained, name=f"{algorithm} {trained.vocab_size:,}")

    def label(self) -> str:
        """The algorithm, the size that it reached, and any other settings that were changed."""
        usual = default_recipe(self.algorithm.value).settings()
        changed = [
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, control in self.settings.items()
            if (value := control.value) != usual[name] and name != "vocab_size"
        ]
        reached = self.tokenizer.vocab_size if self.tokenizer else 0
        return " ".join([self.algorithm.value, *[f"{reached:,}"] * bool(reached), *changed])


def _slider(algorithm: str, name: str, usual: float, value: float) -> Any:
    low, high, step = _RANGES.get(name, (0, 4 * usual, usual / 10))
    if name == "smoothing" and not ALGORITHMS[algorithm].has_vocabulary:
        low, high, step = _PATCH_SMOOTHING
    kind, step = (w.IntSlider, max(1, step)) if isinstance(usual, int) else (w.FloatSlider, step)
    return kind(
        value,
        min=low,
        max=high,
        step=step,
        description=name,
        continuous_update=False,
        **_WIDE_LABEL,
    )
