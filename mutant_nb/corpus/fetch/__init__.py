"""`fetch`: download real data into a data folder."""

import contextlib
import hashlib
import math
import os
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
from mutant_nb.corpus.fetch.wikipedia import is_sample, sample_articles
from mutant_nb.corpus.languages import choose_languages, label, language_code
from mutant_nb.corpus.sources import DataSet, RemoteFile, fetched_folder, read_manifest
from mutant_nb.errors import SettingError, check_name, notify
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, check_folder, digest, staged, update_file
from mutant_nb.runtime.progress import progress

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
        overwrite: Also replace existing files that mutant-nb did not write.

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
    missing = [job for job in jobs if not _is_stored(job)]
    if not overwrite:
        _refuse_others_files(missing, root)
    print(_summary(jobs, missing, root), flush=True)
    failures = _run(missing, root)
    with contextlib.suppress(OSError):  # it still holds something to resume
        (root / _UNFINISHED).rmdir()
    if failures:
        left = sum(not _is_stored(job) for job in missing)
        raise FetchError(
            "\n".join([*failures[:5], f"{left} of {len(jobs)} files are missing from {root}."])
            + " Run it again to fetch only those."
        )
    return root


def _chosen_sets(names: Sequence[str]) -> list[DataSet]:
    manifest = read_manifest()
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        check_name("data set", name, manifest)
    return [data_set for name, data_set in manifest.items() if name in names or not names]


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


def _is_stored(job: _Job) -> bool:
    ending = re.escape(job.target.name.partition(".")[2])
    return any(_is_ours(job, path, job.size) for path, _ in _namesakes(job, ending))


def _namesakes(job: _Job, ending: str) -> list[tuple[Path, re.Match[str]]]:
    """The language's files with such an ending. An earlier release may have used another code."""
    return [
        (path, match)
        for path in job.target.parent.glob("*.*")
        if (match := re.fullmatch(ending, path.name.partition(".")[2]))
        and label(path.name.partition(".")[0]) == job.file.language
    ]


def _is_ours(job: _Job, path: Path, size: int | None) -> bool:
    # Each decompressor has errors of its own, and a stranger's file can hold anything.
    with contextlib.suppress(Exception), xopen(path, "rb", threads=0) as stream:
        if job.data_set.sampled:
            return is_sample(stream, size or 0)
        content = stream.read()
        return bool(content) and job.file.sha256 in (None, hashlib.sha256(content).hexdigest())
    return False


def _refuse_others_files(missing: list[_Job], root: Path) -> None:
    """Our own files are put in place whole, so one that does not check out is someone else's."""
    taken = [job.target for job in missing if os.path.lexists(job.target)]
    for name, data_set in {job.data_set.name: job.data_set for job in missing}.items():
        # The address is all that differs between releases.
        ours = re.escape("\n".join(_credit(data_set)).encode()) + rb"\nFrom: \S+\n"
        path = root / "credits" / f"{name}.txt"
        if os.path.lexists(path) and not (path.is_file() and re.fullmatch(ours, path.read_bytes())):
            taken.append(path)
    if taken:
        raise SettingError(
            f"{', '.join(map(str, taken))}: not written by fetch, or changed since. Move what you "
            "want to keep, choose another folder, or pass overwrite=True (--overwrite)."
        )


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


def _run(jobs: list[_Job], root: Path) -> list[str]:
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
                _store(session, job, root, bar.update if job.size else lambda _: bar.update(0))
            except FetchError as error:
                failures.append(str(error))
                in_a_row[host] += _FAILURES_A_HOST if isinstance(error, UnreachableError) else 1
            else:
                in_a_row[host] = 0
            bar.update(done - bar.n)  # a resumed file or a small Wikipedia brings fewer bytes
    return failures


def _store(
    session: requests.Session, job: _Job, root: Path, on_bytes: Callable[[int], object]
) -> None:
    file, data_set = job.file, job.data_set
    scratch = root / _UNFINISHED / digest(file.url)
    if data_set.sampled:
        content = sample_articles(file.url, job.size or 0, scratch, on_bytes)
    else:
        content = content_at(session, file.url, scratch, file.size, file.sha256, on_bytes)
    credit = "\n".join([*_credit(data_set), f"From: {data_set.url}", ""])
    update_file(root / "credits" / f"{data_set.name}.txt", credit)
    with (
        staged(job.target) as temporary,
        xopen(temporary, "wb", 1, threads=0, format=job.target.suffix[1:]) as stream,
    ):
        stream.write(content)
    if data_set.sampled:
        shutil.rmtree(scratch)
        # Samples of different sizes overlap, so only the newest stays.
        for path, match in _namesakes(job, rf"{data_set.name}-(\d+)\.jsonl\.zst"):
            if path != job.target and _is_ours(job, path, int(match[1])):
                path.unlink()
