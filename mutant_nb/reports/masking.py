"""Take this machine's paths out of what a report stores, since reports are shared."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mutant_nb.corpus.sources import fetched_folder
from mutant_nb.runtime.cache import cached

#: Below these, the names of folders are private too, so only a path's last part stays.
_PRIVATE = ("‹home›", "‹temporary›", "‹folder›")


class Mask:
    """Puts a label such as `‹data›` in place of each of these folders, and of the machine's own."""

    def __init__(self, folders: Mapping[Path, str]) -> None:
        home = os.path.expanduser("~")  # noqa: PTH111 - never raises
        installed = [sys.prefix, sys.base_prefix, *filter(os.path.isabs, sys.path)]
        usual = {
            **dict.fromkeys(map(Path, installed), "‹python›"),
            **dict(zip(map(Path, (home, tempfile.gettempdir(), ".")), _PRIVATE, strict=True)),
            Path(__file__).parents[1]: "mutant_nb",
            cached(): "‹cache›",
            fetched_folder(): "‹data›",
        }
        self._labels: dict[str, str] = {}
        for folder, label in {**usual, **folders}.items():
            for path in {str(folder.absolute()), str(folder.resolve())} - {folder.resolve().anchor}:
                # IPython writes the home folder as ~, and `repr` doubles Windows' separators.
                short = "~" + path.removeprefix(home) if path.startswith(home + os.sep) else path
                self._labels |= dict.fromkeys((path, short, path.replace("\\", "\\\\")), label)
        # A short one, such as /tmp, may well be a token, so it counts only as part of a path.
        spelled = (
            re.escape(path) + (r"(?![\w-])" if path.count(os.sep) > 1 else r"(?=[/\\][\w.])")
            for path in sorted(self._labels, key=len, reverse=True)
        )
        # In a traceback, a path follows the code of a colour.
        start, within = r"(?:(?<![\w.›])|(?<=\dm))", r"(?:[/\\]+[^/\\\s'\"<>:]+(?=[/\\]))*"
        self._pattern = re.compile(f"{start}({'|'.join(spelled)})({within})")

    def __call__(self, value: Any) -> Any:
        """The same text, or JSON value, with its paths masked."""
        if isinstance(value, str):
            return self._pattern.sub(self._label, value) if os.sep in value else value
        if isinstance(value, dict):
            return {self(key): self(inner) for key, inner in value.items()}
        return list(map(self, value)) if isinstance(value, list) else value

    def _label(self, found: re.Match[str]) -> str:
        label = self._labels[found[1]]
        return label + found[2] * (label not in _PRIVATE)
