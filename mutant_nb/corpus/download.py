"""One download over HTTP: retried, resumed and verified."""

import hashlib
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from time import sleep
from urllib.parse import urlsplit

import requests

from mutant_nb.errors import InputError

#: Seconds before each new try. The last ones outlast a rate limit that is counted by the minute.
WAITS = (1.0, 2.0, 5.0, 20.0, 40.0)
MAX_BYTES = 200_000_000  # for a file whose size the manifest does not give
CHUNK_BYTES = 1 << 16  # the most that a broken connection loses

_TIMEOUT = (10, 60)  # seconds to connect, and between bytes
_TRIES_UNANSWERED = 3
_LONGEST_WAIT = 300
_BUSY = {408, 429, 500, 502, 503, 504}


class FetchError(InputError):
    """Data that could not be downloaded."""


class UnreachableError(FetchError):
    """A host that does not answer, so its other files are not worth a try."""


class _TryAgainError(Exception):
    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


def download(
    session: requests.Session,
    url: str,
    partial: Path,
    *,
    size: int | None = None,
    sha256: str | None = None,
    resume: bool = True,
    on_bytes: Callable[[int], object] = lambda _: None,
) -> bytes:
    """The content at `url`. Until it is whole it gathers in `partial`, where a rerun finds it."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    failures = unanswered = damaged = 0
    furthest = _length(partial)
    while True:
        wait = 0.0
        if not resume:
            partial.unlink(missing_ok=True)
        try:
            _transfer(session, url, partial, size or MAX_BYTES, resume, on_bytes)
        except _TryAgainError as error:
            cause, wait = str(error), error.wait
        except requests.exceptions.ChunkedEncodingError:
            cause = "the transfer broke off"
        except requests.RequestException as error:
            cause, unanswered = _cause(error), unanswered + 1
        else:
            content = partial.read_bytes()
            partial.unlink()
            if sha256 in (None, hashlib.sha256(content).hexdigest()):
                return content
            # One mismatch can come from the resumed part, so start afresh once.
            if (damaged := damaged + 1) == 1:
                continue
            raise FetchError(
                f"{url}: its checksum is not the one on record, so it was not kept. "
                "Check for a proxy that changes downloads."
            )
        if resume and _length(partial) > furthest:  # a poor line still gets there
            furthest, failures, unanswered = _length(partial), 0, 0
        if unanswered == _TRIES_UNANSWERED:
            raise UnreachableError(
                f"Cannot reach {urlsplit(url).netloc} ({cause}). Check the connection, "
                "and HTTPS_PROXY or REQUESTS_CA_BUNDLE if your network needs them."
            )
        if failures == len(WAITS):
            raise FetchError(f"{url}: {cause}, {failures + 1} times. Try again later.")
        sleep(max(wait, WAITS[failures]))
        failures += 1


def _length(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _cause(error: Exception) -> str:
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate was not accepted"
    return "no answer in time" if isinstance(error, requests.Timeout) else "no connection"


def _transfer(
    session: requests.Session,
    url: str,
    partial: Path,
    limit: int,
    resume: bool,
    on_bytes: Callable[[int], object],
) -> None:
    """Bring `partial` up to the whole content, with one request."""
    start = _length(partial)
    # A range counts bytes as they are sent, so what is to be resumed must not be compressed.
    headers = {"Accept-Encoding": "identity"} if resume else {}
    if start:
        headers["Range"] = f"bytes={start}-"
    with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        status, span = response.status_code, response.headers.get("Content-Range", "")
        if status in _BUSY:
            asked = response.headers.get("Retry-After", "")
            wait = min(float(asked), _LONGEST_WAIT) if asked.isdecimal() else 0
            raise _TryAgainError(f"the server answered {status} {response.reason}", wait)
        continued = status == HTTPStatus.PARTIAL_CONTENT and span.startswith(f"bytes {start}-")
        if status != HTTPStatus.OK and not continued:
            if start:
                partial.unlink()
                raise _TryAgainError("the server would not resume")
            raise FetchError(
                f"{url}: the server answered {status} {response.reason}. "
                "The source may have moved: upgrade mutant-nb."
            )
        if "text/html" in response.headers.get("Content-Type", ""):
            raise UnreachableError(
                f"{url}: a web page came instead of data. Sign in to your network, if it asks."
            )
        with partial.open("ab" if continued else "wb") as file:
            for chunk in response.iter_content(CHUNK_BYTES):
                file.write(chunk)
                on_bytes(len(chunk))
                if file.tell() > limit:
                    break
    if _length(partial) > limit:
        partial.unlink()
        raise FetchError(
            f"{url}: larger than the {limit:,} bytes expected, so it was not kept. "
            "Check for a proxy that changes downloads."
        )
    if continued and (total := span.rpartition("/")[2]) not in ("*", str(_length(partial))):
        raise _TryAgainError(f"the server sent only a part of {total} bytes")
