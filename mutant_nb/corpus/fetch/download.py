"""One download over HTTP: retried, resumed and verified."""

import hashlib
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import requests
from urllib3 import Retry

from mutant_nb.errors import InputError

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
MAX_BYTES = 200_000_000  # for a file whose size the manifest does not give
CHUNK_BYTES = 1 << 16  # the most that a broken connection loses

_TIMEOUT = (10, 60)  # seconds to connect, and between bytes
_STALLS = 3  # transfers in a row that get no further
_PROXY_ADVICE = "so it was not kept. Check for a proxy that changes downloads."


class FetchError(InputError):
    """Data that could not be downloaded."""


class UnreachableError(FetchError):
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
                raise FetchError(f"{url}: the transfer keeps breaking off. Try again later.")
        content = partial.read_bytes()
        partial.unlink()
        if sha256 in (None, hashlib.sha256(content).hexdigest()):
            return content
    raise FetchError(f"{url}: its checksum is not the one on record, {_PROXY_ADVICE}")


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
        raise UnreachableError(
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
            raise FetchError(f"{url}: the server answered {status} {response.reason}. {fix}")
        if "text/html" in response.headers.get("Content-Type", ""):
            raise UnreachableError(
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
        raise FetchError(f"{url}: larger than the {limit:,} bytes expected, {_PROXY_ADVICE}")
    return not continued or span.rpartition("/")[2] in ("*", str(_length(partial)))
