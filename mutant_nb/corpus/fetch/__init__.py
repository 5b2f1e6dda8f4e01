"""`fetch`: download real data into a data folder."""

import contextlib
import math
import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from urllib.parse import urlsplit

import requests
from xopen import xopen

from mutant_nb.corpus.fetch.download import (
    FetchError,
    UnreachableError,
    content_at,
    retrying_session,
)
from mutant_nb.corpus.fetch.wikipedia import sample_articles
from mutant_nb.corpus.languages import choose_languages, label, language_code
from mutant_nb.corpus.sources import DataSet, RemoteFile, fetched_folder, read_manifest
from mutant_nb.errors import SettingError, check_name, notify
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, check_folder, digest, write_file
from mutant_nb.runtime.ownership import TEXT, claim, intact, manifest, writing
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.swap import holding

_UNFINISHED = ".unfinished"  # hidden, so that no reader takes it for text
_FAILURES_A_HOST = 3  # in a row; after that its other files wait for the next run


@dataclass(frozen=True)
class _Job:
    data_set: DataSet
    file: RemoteFile
    target: Path
    size: int | None


@public
def fetch(
    sets: Sequence[str] = (),
    folder: PathLike | None = None,
    languages: Sequence[str] | None = None,
    megabytes: float = 10,
    *,
    overwrite: bool = False,
) -> Path:
    """Download public text to train and test on.

    What is already there is not fetched again, and an interrupted run goes on where it stopped.

    Args:
        sets: Any of "flores200", "sigmorphon2022", "unimorph" and "wikipedia". The default is all
            four.
        folder: The data folder to fill. The default is the one that reports use when they are given
            no data.
        languages: Fetch these, instead of each set's usual languages.
        megabytes: The size of each language's sample of Wikipedia.
        overwrite: Fetch again, and replace, files that are not on record as fetched and unchanged.

    Returns:
        The data folder.

    Example:
        >>> from mutant_nb.corpus.fetch import fetch
        >>> fetch(["flores200", "wikipedia"], "data/", ["hi", "ta"])  # doctest: +SKIP
    """
    root = Path(folder).expanduser() if folder else fetched_folder()
    jobs = _plan(_chosen_sets(sets), languages, _sample_size(megabytes), root)
    for path in {root / "credits", *(job.target.parent for job in jobs)}:
        check_folder(path)
    missing = [job for job in jobs if not _is_stored(job, overwrite)]
    for job in missing:
        claim(job.target.parent, TEXT, _replaced(job), overwrite)
    for data_set in {job.data_set.name: job.data_set for job in missing}.values():
        path = root / "credits" / f"{data_set.name}.txt"
        if not path.is_file() or path.read_bytes() != _notice(data_set):
            claim(path.parent, TEXT, [path.name], overwrite)
    print(_summary(jobs, missing, root), flush=True)
    with holding(root) if missing else contextlib.nullcontext():
        failures = _run([job for job in missing if not _is_stored(job, overwrite)], root, overwrite)
    with contextlib.suppress(OSError):  # it still holds something to resume
        (root / _UNFINISHED).rmdir()
    if failures:
        left = sum(not _is_stored(job, overwrite) for job in missing)
        raise FetchError(
            "\n".join([*failures[:5], f"{left} of {len(jobs)} files are missing from {root}."])
            + " Run it again to fetch only those."
        )
    return root


def _chosen_sets(names: Sequence[str]) -> list[DataSet]:
    known = read_manifest()
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        check_name("data set", name, known)
    return [data_set for name, data_set in known.items() if name in names or not names]


def _sample_size(megabytes: float) -> int:
    is_number = isinstance(megabytes, Real) and not isinstance(megabytes, bool)
    if not is_number or not 0 < megabytes * 1e6 < math.inf:
        raise SettingError(f"megabytes must be a number above 0; got {megabytes!r}.")
    return round(megabytes * 1e6)


def _plan(
    sets: list[DataSet], languages: Sequence[str] | None, sample: int, root: Path
) -> list[_Job]:
    wanted = None if languages is None else _chosen_languages(languages, sets)
    jobs = []
    for data_set in sets:
        if wanted is None:
            files = [file for file in data_set.files if file.by_default]
        elif any(file.language in wanted for file in data_set.files):
            files = [f for f in data_set.files if f.language in (*wanted, *data_set.always)]
        else:
            continue
        # A sample's size is in its name, so the folder itself says what has been fetched.
        ending = f".{data_set.name}-{sample}.jsonl.zst" if data_set.sampled else ".xz"
        jobs += [
            _Job(data_set, f, root / f"{f.path}{ending}", sample if data_set.sampled else f.size)
            for f in files
        ]
    return jobs


def _chosen_languages(languages: Sequence[str], sets: list[DataSet]) -> list[str]:
    names = [languages] if isinstance(languages, str) else list(languages)
    offered = sorted({file.language for data_set in sets for file in data_set.files})
    absent = {n: code for n in names if (code := language_code(n)) and code not in offered}
    if absent:
        message = f"No {', '.join(absent.values())} in {', '.join(s.name for s in sets)}."
        if set(absent) == set(names):
            raise SettingError(f"{message} Choose other languages or sets.")
        notify(message)
    return choose_languages([name for name in names if name not in absent], offered)


def _is_stored(job: _Job, overwrite: bool) -> bool:
    """Earlier releases kept no manifest, so a file that is in none is taken at its name."""
    folder, names = job.target.parent, _namesakes(job, re.escape(job.target.name.partition(".")[2]))
    unlisted = set(names) - manifest(folder).keys()
    return bool(intact(folder, TEXT, names) or (unlisted and overwrite is not True))


def _namesakes(job: _Job, ending: str) -> list[str]:
    """The language's files with such an ending. An earlier release may have used another code."""
    return [
        path.name
        for path in sorted(job.target.parent.glob("*.*"))
        if re.fullmatch(ending, path.name.partition(".")[2])
        and label(path.name.partition(".")[0]) == job.file.language
    ]


def _replaced(job: _Job) -> list[str]:
    """Samples of different sizes overlap, so only the newest stays."""
    ending = re.escape(job.target.name.partition(".")[2])
    any_size = rf"{job.data_set.name}-\d+\.jsonl\.zst"
    return [job.target.name, *_namesakes(job, any_size if job.data_set.sampled else ending)]


def _summary(jobs: list[_Job], missing: list[_Job], root: Path) -> str:
    lines = [f"Data folder: {root}"]
    for name, data_set in {job.data_set.name: job.data_set for job in jobs}.items():
        sizes = [job.size for job in missing if job.data_set is data_set]
        amount = f"{sum(filter(None, sizes)) / 1e6:,.1f} MB"
        if data_set.sampled:
            amount = f"at most {amount} of text"
        if unknown := sizes.count(None):
            amount += f", and {unknown} of unknown size"
        files = f"{len(sizes)} file{'s' * (len(sizes) > 1)}"
        lines += [
            f"{name}: {f'{files} to fetch, {amount}' if sizes else 'already here'}",
            *(f"  {line}" for line in _credit(data_set)),
        ]
    return "\n".join(lines)


def _credit(data_set: DataSet) -> list[str]:
    return [data_set.what, f"Licence: {data_set.licence}", f"Credit: {data_set.credit}"]


def _notice(data_set: DataSet) -> bytes:
    return "\n".join([*_credit(data_set), f"From: {data_set.url}", ""]).encode()


def _run(jobs: list[_Job], root: Path, overwrite: bool) -> list[str]:
    """Fetch all that can be had, and return what went wrong with the rest."""
    failures, in_a_row = [], Counter[str]()
    total = sum(job.size or 0 for job in jobs)
    with retrying_session() as session, progress("Fetching", total or None, "B") as bar:
        for job in jobs:
            if in_a_row[host := urlsplit(job.file.url).netloc] >= _FAILURES_A_HOST:
                continue
            bar.set_postfix_str(f"{job.data_set.name} {job.file.language}", refresh=False)
            done = bar.n + (job.size or 0)
            try:
                on_bytes = bar.update if job.size else lambda _: bar.update(0)
                _store(session, job, root, overwrite, on_bytes)
            except FetchError as error:
                failures.append(str(error))
                in_a_row[host] += _FAILURES_A_HOST if isinstance(error, UnreachableError) else 1
            else:
                in_a_row[host] = 0
            bar.update(done - bar.n)  # a resumed file or a small Wikipedia brings fewer bytes
    return failures


def _store(
    session: requests.Session,
    job: _Job,
    root: Path,
    overwrite: bool,
    on_bytes: Callable[[int], object],
) -> None:
    file, data_set = job.file, job.data_set
    scratch = root / _UNFINISHED / digest(file.url)
    if data_set.sampled:
        content = sample_articles(file.url, job.size or 0, scratch, on_bytes)
    else:
        content = content_at(session, file.url, scratch, file.size, file.sha256, on_bytes)
    with writing(root / "credits", TEXT, overwrite) as draft:
        write_file(draft / f"{data_set.name}.txt", _notice(data_set))
    with (
        writing(job.target.parent, TEXT, overwrite, replaces=lambda: _replaced(job)) as draft,
        xopen(draft / job.target.name, "wb", 1, threads=0) as stream,
    ):
        stream.write(content)
    if data_set.sampled:
        shutil.rmtree(scratch)
