"""The manifest of data that can be fetched, and the folder where it is kept."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from mutant_nb.corpus.languages import label
from mutant_nb.runtime.files import bundled

MANIFEST = bundled("data", "sources.toml")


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


def fetched_folder() -> Path:
    """Where `fetch` stores data unless it is given a folder."""
    folder = os.environ.get("MUTANT_NB_FETCHED") or platformdirs.user_data_dir("mutant-nb", False)
    return Path(folder).expanduser()


def read_manifest() -> dict[str, DataSet]:
    manifest = tomllib.loads(MANIFEST.read_text(encoding="utf-8"))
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
