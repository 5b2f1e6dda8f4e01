"""Telling apart languages that share a script, with py3langid (extra: `langid`)."""

from collections.abc import Callable

import polars as pl

from mutant_nb.corpus.languages import language_code
from mutant_nb.errors import SettingError, notify

# Short lines and close calls are kept: a wrong drop costs a thin language more than a stray line.
MIN_LETTERS = 30
MAX_OWN_PROBABILITY = 0.1

Identifier = Callable[[pl.Series, str], pl.Series]


def load_identifier() -> Identifier:
    """A function that marks the lines which are surely not in the given language."""
    try:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier
    except ImportError:
        raise SettingError(
            "language_id needs py3langid. Install the extra 'langid': pip install '.[langid]'."
        ) from None
    model = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    codes = {name: language_code(name) or "" for name in model.nb_classes}

    def foreign(lines: pl.Series, language: str) -> pl.Series:
        own = [name for name, code in codes.items() if code == language]
        script = language.partition("_")[2]
        rivals = [name for name, code in codes.items() if script and code.endswith(f"_{script}")]
        if len(rivals) > len(own) == 0:
            notify(f"The language identifier does not know {language}, so it was not applied.")
        if not own or len(rivals) == len(own):
            return pl.repeat(False, len(lines), eager=True)
        model.set_languages(rivals)
        chances = pl.Series(
            [sum(p for n, p in model.rank(line) if n in own) for line in lines], dtype=pl.Float64
        )
        long = lines.str.count_matches(r"[\p{L}\p{M}]") >= MIN_LETTERS
        return long & (chances < MAX_OWN_PROBABILITY)

    return foreign
