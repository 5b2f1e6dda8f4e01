"""Telling apart languages that share a script, with py3langid (extra: `langid`)."""

import threading
from functools import cache
from typing import Any

import polars as pl

from mutant_nb.corpus.languages import language_code
from mutant_nb.errors import notify, require

# Short lines and close calls are kept: a wrong drop costs a thin language more than a stray line.
MIN_LETTERS = 30
MAX_OWN_PROBABILITY = 0.1


class Identifier:
    def __init__(self, model: Any) -> None:
        self._model, self._lock = model, threading.Lock()
        self._codes = {name: language_code(name) or "" for name in model.nb_classes}

    def _classes(self, language: str) -> tuple[list[str], list[str]]:
        """The model's names for the language, and for all that share its script."""
        script = language.partition("_")[2]
        own = [name for name, code in self._codes.items() if code == language]
        return own, [n for n, code in self._codes.items() if script and code.endswith(f"_{script}")]

    def applies_to(self, language: str) -> bool:
        own, rivals = self._classes(language)
        if rivals and not own:
            notify(f"The language identifier does not know {language}, so it was not applied.")
        return bool(own) and len(rivals) > len(own)

    def foreign(self, lines: pl.Series, language: str) -> pl.Series:
        """Which lines are surely not in the language."""
        own, rivals = self._classes(language)
        with self._lock:
            self._model.set_languages(rivals)
            chances = [sum(p for n, p in self._model.rank(line) if n in own) for line in lines]
        long = lines.str.count_matches(r"[\p{L}\p{M}]") >= MIN_LETTERS
        return long & (pl.Series(chances, dtype=pl.Float64) < MAX_OWN_PROBABILITY)


@cache
def load_identifier() -> Identifier:
    require("langid", "py3langid")
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return Identifier(LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True))
