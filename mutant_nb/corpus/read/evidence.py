"""Deciding a text's language: the most specific clue that its script bears out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from mutant_nb.corpus.languages import CODE, label, language_code, names_script, nearest_language
from mutant_nb.corpus.read.clues import Clue
from mutant_nb.corpus.scripts import main_scripts, script_code, written_in
from mutant_nb.errors import SettingError, notify, plural

_SAMPLED_DOCUMENTS, _SAMPLED_CHARACTERS = 40, 200


@dataclass(frozen=True)
class Verdict:
    language: str
    why: str
    doubt: str | None = None


def given_language(name: object) -> Verdict:
    if not isinstance(name, str) or not name.strip():
        raise SettingError(f"as_language must name a language, as in 'hi'; got {name!r}.")
    if not language_code(name) and (near := nearest_language(name)):
        raise SettingError(f"Unknown language {name!r}. Did you mean {near!r}?")
    return Verdict(label(name), "as_language")


def column_clues(language: str | None, script: str | None, where: str) -> list[Clue]:
    """The clue in a row's cells. A value that is no language stays, as a label."""
    language, script = (language or "").strip(), (script or "").strip()
    tags = [
        script,
        f"{language}_{script_code(script)}",
        f"{label(language)[:3]}_{script_code(script)}",
    ]
    if not language_code(language):
        tags.pop()
    name = next((tag for tag in tags if names_script(tag) and language_code(tag)), language)
    return [Clue((label(name),), f"{where} {name!r}", names_script(name))] if name else []


def sample_of(texts: pl.Series) -> str:
    if len(texts) > _SAMPLED_DOCUMENTS:
        texts = texts.gather_every(len(texts) // _SAMPLED_DOCUMENTS)
    length = _SAMPLED_CHARACTERS * _SAMPLED_DOCUMENTS // max(1, len(texts))
    texts = texts.str.head(length) if texts.estimated_size() > 100_000 else texts
    return " ".join(text[:length] for text in texts.to_list() if text)


def weigh(clues: Sequence[Clue], sample: str, fallback: str) -> Verdict:
    """`clues` come with the most specific first. `fallback` is the label if there is none."""

    def refined(code: str, clue: Clue) -> tuple[str, str]:
        for other in () if clue.scripted else (c for c in clues if c.scripted):
            for full in other.codes:
                if full[:3] == code.partition("_")[0]:
                    return full, f"{clue.where} and {other.where}"
        return code, clue.where

    ranked = sorted((c for c in clues if not c.idle), key=lambda c: (len(c.codes) > 1, c.weak))
    options = [(*refined(code, clue), clue) for clue in ranked for code in clue.codes]
    fitting = [option for option in options if written_in(sample, option[0])]
    sure = [option for option in options if not option[2].weak]
    if not fitting and not sure:
        hint = f" Perhaps {clues[0].where} means {clues[0].codes[0]}." if clues else ""
        hint += f" Its text is in {_script(sample)} script." if clues else ""
        doubt = f"nothing names a language, so it has the label {fallback!r}.{hint}"
        return Verdict(fallback, "no language is named", doubt)
    code, why, clue = (fitting or sure)[0]
    against = []
    for place, other in enumerate(clues):
        # A word in a longer name counts only against a clue that is less specific.
        heard = place < clues.index(clue) and any(option[2] is other for option in fitting)
        if (heard or not other.weak) and other.codes != (CODE,) and not _agree(code, clue, other):
            against.append(f"{other.where} says {' or '.join(other.codes)}")
    against += [f"it could mean {c}" for c, _, own in fitting if own is clue and c != code]
    if code.endswith("_Latn") and not clue.scripted:
        against += [
            f"it could be romanised, as {c[:3]}_Latn is"
            for c in clue.codes
            if c[4:] != "Latn" and c[:3] != code[:3]
        ]
    if not language_code(code):
        against.insert(0, "that is no language")
    elif not fitting and not written_in(sample, code, doubt=True):
        script = _script(sample)
        against.append(f"its text is in {script} script (as {code[:3]}_{script_code(script)} is)")
    doubt = f"read as {code}, from {why}, but {' and '.join(against)}."
    return Verdict(code, why, doubt if against else None)


def _agree(code: str, clue: Clue, other: Clue) -> bool:
    if code == other.also:
        return True
    if clue.scripted and other.scripted:
        return code in other.codes
    return code.partition("_")[0] in (theirs.partition("_")[0] for theirs in other.codes)


def _script(sample: str) -> str:
    return main_scripts(pl.Series([sample])).item() or "no"


class Doubts:
    """Gathers doubts, so that a thousand shards give one notice."""

    def __init__(self) -> None:
        self._places: dict[str, dict[object, None]] = defaultdict(dict)

    def add(self, place: object, verdict: Verdict) -> None:
        if verdict.doubt:
            self._places[verdict.doubt][place] = None

    def tell(self, reader: str = "read_corpus", most: int = 10) -> None:
        fix = f"If that is wrong, pass as_language= to {reader} (--as-language)."
        for doubt, (first, *others) in list(self._places.items())[:most]:
            more = f" and {plural(len(others), 'more file')}" if others else ""
            notify(f"{first}{more}: {doubt} {fix}")
        if rest := list(self._places)[most:]:
            notify(f"{plural(len(rest), 'more language is', 'more languages are')} in doubt. {fix}")
