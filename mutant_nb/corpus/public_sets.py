"""The test sets that have a name: `udhr`, which is built in, and `flores200`, which is fetched."""

import os
from collections.abc import Sequence
from pathlib import Path

from mutant_nb.corpus.languages import choose_languages, label
from mutant_nb.corpus.starter import udhr_languages, udhr_sentences
from mutant_nb.errors import InputError, UnavailableError, plural, suggestion
from mutant_nb.runtime.cache import cached, fetched_folder

UDHR, FLORES = "udhr", "flores200"
_ELSEWHERE = (
    "On a machine with a connection, run `mutant-nb fetch flores200` and copy its folder here. "
    'Or test on "udhr", which is built in.'
)


def public_set(source: object) -> str | None:
    """The set that a source names. A file or folder of that name comes first."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    return name.lower() if name.lower() in (UDHR, FLORES) and not os.path.lexists(name) else None


def offered(name: str) -> list[str]:
    """The codes of all the languages that a set can give."""
    if name == UDHR:
        return sorted(udhr_languages())
    from mutant_nb.corpus.fetch import read_data_sets  # which loads `requests`

    return sorted({file.language for file in read_data_sets()[FLORES].files} | set(_flores_files()))


def public_text(name: str, languages: Sequence[str] | None) -> dict[str, list[str] | Path]:
    """Each language's sentences or file. With no `languages`, those that the set usually has."""
    if name == UDHR:
        return {code: udhr_sentences(code) for code in _chosen(name, languages or offered(name))}
    from mutant_nb.corpus.fetch import fetch_quietly, read_data_sets

    usual = [file.language for file in read_data_sets()[FLORES].files if file.by_default]
    codes = _chosen(name, usual if languages is None else languages)
    if missing := sorted(set(codes) - _flores_files().keys()):
        print(f"Fetching FLORES-200 (CC BY-SA 4.0) in {plural(len(missing), 'language')}, once.")
        try:
            fetch_quietly(FLORES, cached("test-sets"), missing)
        except InputError as error:
            cause = str(error).partition("\n")[0]
            raise UnavailableError(f"{FLORES}: {cause} {_ELSEWHERE}") from None
    files = _flores_files()
    return {code: files[code] for code in codes}


def _chosen(name: str, languages: Sequence[str]) -> list[str]:
    """A language may also have the English name that `gflanguages` gives it."""
    present, codes = offered(name), []
    for language in languages:
        if (code := label(language)) not in present:
            names = {data.name.lower(): known for known, data in udhr_languages().items()}
            names = {key: known for key, known in names.items() if known in present}
            if (code := names.get(language.strip().lower(), "")) not in present:
                near = suggestion(language, names)
                hint = near if near.startswith("Did") else "Give its name or its code, as in 'hi'."
                raise InputError(f"{name} has no text in {language!r}. {hint}")
        codes.append(code)
    return choose_languages(codes, present)


def _flores_files() -> dict[str, Path]:
    """What is on this machine: in the cache, fetched by hand, or in the usual data folder."""
    roots = [cached("test-sets"), fetched_folder(), os.environ.get("MUTANT_NB_DATA")]
    folders = [Path(root).expanduser() / "parallel" / FLORES for root in filter(None, roots)]
    paths = [path for folder in folders for path in sorted(folder.glob("[a-z][a-z][a-z]_*.*"))]
    return {label(path.name.partition(".")[0]): path for path in paths}
