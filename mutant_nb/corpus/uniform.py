"""A fast path for JSON Lines whose records all have the same flat shape.

Polars' parser is lenient where ours is not: it turns a number into text and a lone surrogate into
NUL, and takes the first of two equal keys. So it only gets lines that a strict pattern accepts.
"""

import json
import re
from collections.abc import Mapping

import polars as pl

_GAP = r"[ \t]*"
_HEX = "[0-9a-fA-F]"
_UNIT = rf"[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}"
_PAIR = rf"[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:{_UNIT}|{_PAIR}))*"'
_NUMBER = r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,30})?"
_SCALAR = rf"(?:{_STRING}|{_NUMBER}|true|false|null)"
_MOST_KEYS = 30
_GLANCE = 1_000


def read_uniform(lines: pl.Series, keys: list[str], read: Mapping[str, str]) -> pl.DataFrame | None:
    """The string fields in `read`, under its names, or None unless each line has just `keys`."""
    if len(keys) > _MOST_KEYS or not all(re.fullmatch(r"[\w -]+", key, re.ASCII) for key in keys):
        return None
    fields = (
        f"{_GAP}{json.dumps(key)}{_GAP}:{_GAP}{_STRING if key in read.values() else _SCALAR}{_GAP}"
        for key in keys
    )
    shape = rf"^{_GAP}\{{{','.join(fields)}\}}{_GAP}$"
    try:
        # A glance at some lines spares most files of another shape the search of them all.
        for part in (lines.gather_every(len(lines) // _GLANCE + 1), lines):
            if not part.str.contains(shape).all():
                return None
        records = lines.str.json_decode(pl.Struct(dict.fromkeys(read.values(), pl.String)))
    except (pl.exceptions.PolarsError, UnicodeError):
        return None
    return pl.DataFrame({name: records.struct.field(key) for name, key in read.items()})
