"""`fetch`: download real data into a data folder."""

import contextlib
import hashlib
import json
import math
import re
import shutil
import tomllib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from numbers import Real
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3 import Retry
from xopen import xopen

from mutant_nb.corpus.languages import choose_languages, label, language_code
from mutant_nb.errors import InputError, check_name, notify
from mutant_nb.runtime.cache import fetched_folder
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, bundled, check_folder, digest, write_file
from mutant_nb.runtime.outputs import TEXT, claim, holding, intact, manifest, writing
from mutant_nb.runtime.progress import progress

SOURCES = bundled("data", "sources.toml")
_UNFINISHED = ".unfinished"  # hidden, so that no reader takes it for text
_FAILURES_A_HOST = 3  # in a row; after that its other files wait for the next run


@dataclass(frozen=True)
class RemoteFile:
    url: str
    path: Path  # within a data folder
    size: int | None = None
    sha256: str | None = None
    by_default: bool = True

    @property
    def language(self) -> str:
        return label(self.path.name.partition(".")[0])


@dataclass(frozen=True)
class DataSet:
    name: str
    what: str
    licence: str
    credit: str
    url: str
    #: Whether each "file" is a folder of Parquet shards on the hub, of which a part is taken.
    sampled: bool
    #: Languages that the others are of no use without.
    always: list[str]
    files: list[RemoteFile]


def read_data_sets() -> dict[str, DataSet]:
    manifest = tomllib.loads(SOURCES.read_text(encoding="utf-8"))
    return {name: _data_set(name, entry) for name, entry in manifest.items()}


def _data_set(name: str, entry: dict[str, Any]) -> DataSet:
    url, folder = entry["url"], Path(entry["folder"])
    files = [
        RemoteFile(url + file["from"], folder / file["to"], file.get("bytes"), file.get("sha256"))
        for file in entry["files"]
    ]
    source, target = entry.get("on_request_from", "{}"), entry.get("on_request_to", "{}")
    files += [
        RemoteFile(url + source.format(code), folder / target.format(label(code)), by_default=False)
        for code in entry.get("on_request", [])
    ]
    about = entry["what"], entry["licence"], entry["credit"]
    return DataSet(name, *about, url, entry.get("sampled", False), entry.get("always", []), files)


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
    _fetch(jobs, root, overwrite, print)
    return root


def fetch_quietly(name: str, root: Path, languages: Sequence[str]) -> None:
    """Into a folder that is all ours, with no summary."""
    _fetch(_plan(_chosen_sets([name]), languages, 0, root), root, True, lambda *_, **__: None)


def _fetch(jobs: list[_Job], root: Path, overwrite: bool, tell: Callable[..., None]) -> None:
    for path in {root / "credits", *(job.target.parent for job in jobs)}:
        check_folder(path)
    missing = [job for job in jobs if not _is_stored(job, overwrite)]
    for job in missing:
        claim(job.target.parent, TEXT, _replaced(job), overwrite)
    for data_set in {job.data_set.name: job.data_set for job in missing}.values():
        path = root / "credits" / f"{data_set.name}.txt"
        if not path.is_file() or path.read_bytes() != _credit_file(data_set):
            claim(path.parent, TEXT, [path.name], overwrite)
    tell(_summary(jobs, missing, root), flush=True)
    with holding(root) if missing else contextlib.nullcontext():
        failures = _run([job for job in missing if not _is_stored(job, overwrite)], root, overwrite)
    with contextlib.suppress(OSError):  # it still holds something to resume
        (root / _UNFINISHED).rmdir()
    if failures:
        left = sum(not _is_stored(job, overwrite) for job in missing)
        raise InputError(
            "\n".join([*failures[:5], f"{left} of {len(jobs)} files are missing from {root}."])
            + " Run it again to fetch only those."
        )


def _chosen_sets(names: Sequence[str]) -> list[DataSet]:
    known = read_data_sets()
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        check_name("data set", name, known)
    return [data_set for name, data_set in known.items() if name in names or not names]


def _sample_size(megabytes: float) -> int:
    is_number = isinstance(megabytes, Real) and not isinstance(megabytes, bool)
    if not is_number or not 0 < megabytes * 1e6 < math.inf:
        raise InputError(f"megabytes must be a number above 0; got {megabytes!r}.")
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
            raise InputError(f"{message} Choose other languages or sets.")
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


def _credit_file(data_set: DataSet) -> bytes:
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
            except _DownloadError as error:
                failures.append(str(error))
                in_a_row[host] += _FAILURES_A_HOST if isinstance(error, _UnreachableError) else 1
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
        write_file(draft / f"{data_set.name}.txt", _credit_file(data_set))
    with (
        writing(job.target.parent, TEXT, overwrite, replaces=lambda: _replaced(job)) as draft,
        xopen(draft / job.target.name, "wb", 1, threads=0) as stream,
    ):
        stream.write(content)
    if data_set.sampled:
        shutil.rmtree(scratch)


# One download over HTTP: retried, resumed and verified.

# The waits add up to a minute, which outlasts a rate limit that is counted by the minute.
RETRY = Retry(
    total=5,
    connect=2,
    read=2,
    other=2,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=2,
    retry_after_max=300,
    raise_on_status=False,
)
MAX_BYTES = 200_000_000  # for a file whose size is not on record
CHUNK_BYTES = 1 << 16  # the most that a broken connection loses

_TIMEOUT = (10, 60)  # seconds to connect, and between bytes
_STALLS = 3  # transfers in a row that get no further
_PROXY_ADVICE = "so it was not kept. Check for a proxy that changes downloads."


class _DownloadError(InputError):
    """Data that could not be downloaded."""


class _UnreachableError(_DownloadError):
    """A host that does not answer, so its other files are not worth a try."""


def retrying_session() -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=RETRY))
    return session


def content_at(
    session: requests.Session,
    url: str,
    partial: Path,
    size: int | None,
    sha256: str | None,
    on_bytes: Callable[[int], object],
) -> bytes:
    """The content at `url`. Until it is whole it gathers in `partial`, where a rerun finds it."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(2):  # one mismatch can come from the resumed part, so start afresh once
        furthest, stalls = _length(partial), 0
        # `Retry` ends where the body begins. A poor line gets there a part at a time.
        while not _transfer(session, url, partial, size or MAX_BYTES, on_bytes):
            stalls = 0 if _length(partial) > furthest else stalls + 1
            furthest = max(furthest, _length(partial))
            if stalls == _STALLS:
                raise _DownloadError(f"{url}: the transfer keeps breaking off. Try again later.")
        content = partial.read_bytes()
        partial.unlink()
        if sha256 in (None, hashlib.sha256(content).hexdigest()):
            return content
    raise _DownloadError(f"{url}: its checksum is not the one on record, {_PROXY_ADVICE}")


def _length(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _transfer(
    session: requests.Session,
    url: str,
    partial: Path,
    limit: int,
    on_bytes: Callable[[int], object],
) -> bool:
    """Add to `partial` what one request brings, and say whether it is now whole."""
    start = _length(partial)
    # A range counts bytes as they are sent, so what is to be resumed must not be compressed.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT)
    except requests.RequestException as error:
        refused = isinstance(error, requests.exceptions.SSLError)
        raise _UnreachableError(
            f"Cannot reach {urlsplit(url).netloc} "
            f"({'its certificate was not accepted' if refused else 'no answer'}). Check the "
            "connection, and HTTPS_PROXY or REQUESTS_CA_BUNDLE if your network needs them."
        ) from None
    with response:
        status, span = response.status_code, response.headers.get("Content-Range", "")
        continued = status == HTTPStatus.PARTIAL_CONTENT and span.startswith(f"bytes {start}-")
        if status != HTTPStatus.OK and not continued:
            busy = status in RETRY.status_forcelist
            if start and not busy:  # the server will not resume
                partial.unlink()
                return False
            fix = "Try again later." if busy else "The source may have moved: upgrade mutant-nb."
            raise _DownloadError(f"{url}: the server answered {status} {response.reason}. {fix}")
        if "text/html" in response.headers.get("Content-Type", ""):
            raise _UnreachableError(
                f"{url}: a web page came instead of data. Sign in to your network, if it asks."
            )
        try:
            with partial.open("ab" if continued else "wb") as file:
                for chunk in response.iter_content(CHUNK_BYTES):
                    file.write(chunk)
                    on_bytes(len(chunk))
                    if file.tell() > limit:
                        break
        except requests.RequestException:
            return False
    if _length(partial) > limit:
        partial.unlink()
        raise _DownloadError(f"{url}: larger than the {limit:,} bytes expected, {_PROXY_ADVICE}")
    return not continued or span.rpartition("/")[2] in ("*", str(_length(partial)))


# A sample of one Wikipedia, from a few row groups of its Parquet shards on the hub.

COLUMNS = ["text", "title", "url"]
# Neighbouring articles are alike, often one bot's stubs, so even a small sample draws on this many.
MIN_ROW_GROUPS = 8

Article = dict[str, str]


def sample_articles(url: str, size: int, scratch: Path, on_bytes: Callable[[int], object]) -> bytes:
    """JSON Lines with at most `size` bytes of text. Row groups stay in `scratch` for a rerun."""
    articles, held, shown = [], 0, 0
    for number, group in enumerate(_row_groups(url, scratch), 1):
        articles += group
        held += sum(len(article["text"].encode()) for article in group)
        on_bytes(step := min(held, size, size * number // MIN_ROW_GROUPS) - shown)
        shown += step
        if held >= size and number >= MIN_ROW_GROUPS:
            break
    Random(0).shuffle(articles)
    lines, room = [], size
    for article in articles:
        if (length := len(article["text"].encode())) <= room:
            lines.append(json.dumps(article, ensure_ascii=False) + "\n")
            room -= length
    if not lines:
        raise _DownloadError(f"{url}: no article fits in {size:,} bytes. Ask for more megabytes.")
    return "".join(lines).encode()


def _row_groups(url: str, scratch: Path) -> Iterator[list[Article]]:
    """Every row group once, in a fixed random order in which the shards take turns."""
    from huggingface_hub import HfFileSystem

    hub = HfFileSystem()
    # What the hub's client raises depends on the HTTP library under it, so all is caught.
    try:
        shards = sorted(str(name) for name in hub.ls(url, detail=False))
    except FileNotFoundError:
        raise _DownloadError(
            f"{url}: not on the hub. It may have moved: upgrade mutant-nb."
        ) from None
    except Exception as error:
        raise _UnreachableError(
            f"Cannot reach {hub.endpoint} ({_cause(error)}). Check the connection, sign in to "
            "your network if it asks, and set HTTPS_PROXY or SSL_CERT_FILE if it needs them."
        ) from None
    Random(0).shuffle(shards)
    turns = deque((name, 0) for name in shards if name.endswith(".parquet"))
    opened = cache(lambda name: _Shard(hub.open(name, block_size=1, cache_type="readahead")))
    while turns:
        name, turn = turns.popleft()
        kept, group = scratch / digest(name, turn), None
        with suppress(OSError, ValueError):
            group = json.loads(kept.read_bytes())
        if group is None:
            try:
                if turn == len(opened(name).order):
                    continue
                group = opened(name).articles(turn)
            except Exception as error:
                raise _DownloadError(
                    f"{name}: could not be read ({_cause(error)}). Try again later."
                ) from None
            write_file(kept, json.dumps(group, ensure_ascii=False))
        yield group
        turns.append((name, turn + 1))


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class _Shard:
    def __init__(self, file: Any) -> None:
        from pyarrow.parquet import ParquetFile

        # Arrow's own buffering would wait for the hub on its threads, where Ctrl-C is not seen.
        self._file, self._table = file, ParquetFile(file, pre_buffer=False)
        self.order = list(range(self._table.num_row_groups))
        Random(file.path.rpartition("/")[2]).shuffle(self.order)

    def articles(self, turn: int) -> list[Article]:
        group = self._table.metadata.row_group(self.order[turn])
        spans = sorted(
            (column.dictionary_page_offset or column.data_page_offset, column.total_compressed_size)
            for column in map(group.column, range(group.num_columns))
            if column.path_in_schema in COLUMNS
        )
        # The file keeps what it read last, so one request serves all the columns.
        self._file.seek(spans[0][0])
        self._file.read(sum(spans[-1]) - spans[0][0])
        table = self._table.read_row_group(self.order[turn], COLUMNS, use_threads=False)
        return [row for row in table.select(COLUMNS).to_pylist() if (row["text"] or "").strip()]
