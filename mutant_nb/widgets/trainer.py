"""The controls that train a tokenizer: an algorithm, and a slider for each of its numbers."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w  # type: ignore[import-untyped]

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.algorithms import ALGORITHMS
from mutant_nb.training.recipe import default_recipe
from mutant_nb.training.train import train
from mutant_nb.widgets.status import Status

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
_LOOK = {"style": {"description_width": "6.5em"}}


def _slider(algorithm: str, name: str, value: float) -> Any:
    usual = default_recipe(algorithm).settings()[name]
    low, high, step = _RANGES.get(name, (0, 4 * usual, usual / 10))
    if name == "smoothing" and not ALGORITHMS[algorithm].has_vocabulary:
        low, high, step = _PATCH_SMOOTHING
    kind, step = (w.IntSlider, max(1, step)) if isinstance(usual, int) else (w.FloatSlider, step)
    return kind(
        value, min=low, max=high, step=step, description=name, continuous_update=False, **_LOOK
    )


class Trainer:
    def __init__(self, corpus: Corpus, on_trained: Callable[[], None]) -> None:
        self._corpus, self._on_trained = corpus, on_trained
        #: None while the settings give an error.
        self.tokenizer: Tokenizer | None = None
        self._compiled, self._size = False, VOCAB_SIZE
        self.status = Status()
        self.algorithm = w.Dropdown(options=list(ALGORITHMS), description="algorithm", **_LOOK)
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
                **_LOOK,
            )
        # The size carries over, so that one algorithm can be compared with the next.
        self._size = old["vocab_size"].value if "vocab_size" in old else self._size
        for name, usual in defaults.items():
            if (
                isinstance(usual, int | float)
                and not isinstance(usual, bool)
                and name not in _NO_SLIDER
            ):
                start = self._size if name == "vocab_size" else usual
                self.settings[name] = _slider(algorithm, name, start)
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
