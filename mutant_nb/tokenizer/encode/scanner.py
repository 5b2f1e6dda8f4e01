"""The `llama4` and `indic` patterns as a compiled scanner, many times faster than a regex engine.

The patterns in `patterns.py` are the truth, and the tests hold this to them. Even the character
classes come from the regex library.
"""

from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled, inlined
from mutant_nb.tokenizer import patterns
from mutant_nb.tokenizer.backend import Integers

Bytes = NDArray[np.uint8]
Kinds = NDArray[np.uint16]

UPPER, LOWER, JOINER, LEAD, NUMBER, SYMBOL, SPACE, BREAK, SLASH, ENDER = (1 << n for n in range(10))
PRETOKENS, LINES, SENTENCES = range(3)
TRIPLES, SINGLE, THOUSANDS = range(3)  # in the order of `patterns.DIGITS`

_CLASSES = {
    UPPER: f"[{patterns.UPPER}]",
    LOWER: f"[{patterns.LOWER}]",
    JOINER: f"[{patterns.JOINERS}]",
    LEAD: patterns.LEAD,
    NUMBER: r"\p{N}",
    SYMBOL: patterns.SYMBOL,
    SPACE: r"\s",
    BREAK: r"[\r\n]",
    SLASH: "/",
    ENDER: f"[{patterns.SENTENCE_ENDS}]",
}
#: For each pattern: what may continue a word besides letters, what is joined, and how digits are.
RULES = {
    pattern: (extra, unit, digits)
    for name, extra in {"llama4": 0, "indic": JOINER}.items()
    for digits, grouping in enumerate(patterns.DIGITS)
    for rule in [patterns.make_rule(name, grouping)]
    for unit, pattern in enumerate([rule.pattern, rule.lines, rule.sentences])
}


@cache
def _classes() -> Kinds:
    # Planes 4 to 13 are empty, and 15 and 16 are for private use: each is all of one class.
    points = np.r_[:0x40001, 0xE0000:0xE1000].astype("<u4")
    text, found = (
        points.tobytes().decode("utf-32-le", "surrogatepass"),
        np.zeros(len(points), np.uint16),
    )
    for bit, members in _CLASSES.items():
        for run in regex.finditer(f"{members}+", text):
            found[run.start() : run.end()] |= bit
    table = np.full(0x110000, found[0x40000])
    table[points] = found
    return table


def scan(data: bytes, documents: Integers, pattern: str) -> Integers:
    """Where each pre-token ends, given where each document does."""
    return _scan(np.frombuffer(data, np.uint8), documents, _classes(), *RULES[pattern])


@inlined
def _run(kinds: Kinds, at: int, bits: int) -> int:
    while kinds[at] & bits:
        at += 1
    return at


@inlined
def _clitic(points: Integers, at: int) -> int:
    if points[at] != ord("'"):
        return at
    first, second = points[at + 1] | 0x20, points[at + 2] | 0x20
    if points[at + 1] == 0x17F or first in (ord("s"), ord("t"), ord("m"), ord("d")):  # ſ folds to s
        return at + 2
    re_or_ve = first in (ord("r"), ord("v")) and second == ord("e")
    return at + 3 if re_or_ve or first == second == ord("l") else at


@inlined
def _word(points: Integers, kinds: Kinds, at: int, extra: int) -> int:
    """The end of the word that starts here; `at` itself if none does."""
    lead = at + 1 if kinds[at] & LEAD else at
    for start in range(lead, at - 1, -1):
        last = _run(kinds, start, UPPER | extra) if kinds[start] & UPPER else start
        while last >= start and not kinds[last] & LOWER:
            last -= 1
        if last >= start:
            return _clitic(points, _run(kinds, last + 1, LOWER | extra))
    if kinds[lead] & UPPER:
        return _clitic(points, _run(kinds, lead, UPPER | extra))
    return at


@inlined
def _is_ascii_digit(point: int) -> bool:
    return ord("0") <= point <= ord("9")


@inlined
def _number(points: Integers, kinds: Kinds, at: int, digits: int) -> int:
    end = at + 1
    if digits == THOUSANDS and _is_ascii_digit(points[at]):
        if at and _is_ascii_digit(points[at - 1]):
            return at + 3
        while _is_ascii_digit(points[end]):
            end += 1
        return at + (end - at - 1) % 3 + 1
    while digits != SINGLE and end < at + 3 and kinds[end] & NUMBER:
        if digits == THOUSANDS and _is_ascii_digit(points[end]):
            break
        end += 1
    return end


@inlined
def _other(points: Integers, kinds: Kinds, at: int, digits: int) -> int:
    """The end of the digits, symbols or whitespace that start here."""
    if kinds[at] & NUMBER:
        return _number(points, kinds, at, digits)
    start = at + 1 if points[at] == ord(" ") else at
    if kinds[start] & SYMBOL:
        return _run(kinds, _run(kinds, start, SYMBOL), BREAK | SLASH)
    end = last = _run(kinds, at, SPACE)
    while last > at and not kinds[last - 1] & BREAK:
        last -= 1
    if last > at:
        return last
    return end - 1 if kinds[end] and end > at + 1 else end


@inlined
def _stops(points: Integers, kinds: Kinds, at: int, unit: int) -> bool:
    """Whether stage 2 must leave the pre-token that starts here alone."""
    end = at
    while kinds[end] & SPACE and not kinds[end] & BREAK:
        end += 1
    if kinds[end] & BREAK or (unit == SENTENCES and kinds[at] & NUMBER):
        return True
    end, seen = at + 1 if points[at] == ord(" ") else at, 0
    while kinds[end] & SYMBOL:
        end, seen = end + 1, seen | kinds[end]
    if seen and kinds[end] & BREAK:
        return True
    return bool(unit == SENTENCES and seen & ENDER and (not kinds[end] or kinds[end] & SPACE))


@inlined
def _decode(data: Bytes, start: int, stop: int, points: Integers, places: Integers) -> int:
    size = 0
    while start < stop:
        point, width = np.int64(data[start]), 1
        if point >= 0x80:
            width = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
            point &= 0xFF >> (width + 1)
            for index in range(start + 1, start + width):
                point = point << 6 | data[index] & 0x3F
        points[size], places[size] = point, start
        size, start = size + 1, start + width
    places[size] = stop
    return size


@compiled
def _scan(
    data: Bytes, documents: Integers, classes: Kinds, extra: int, unit: int, digits: int
) -> Integers:
    longest = start = found = 0
    for stop in documents:
        longest, start = max(longest, stop - start), stop
    # Every character has a class, so zeros mark the end and spare each loop a bounds check.
    points, places = np.empty(longest + 3, np.int64), np.empty(longest + 3, np.int64)
    kinds, ends, start = np.empty(longest + 3, np.uint16), np.empty(len(data), np.int64), 0
    for stop in documents:
        size = _decode(data, start, stop, points, places)
        for at in range(size):
            kinds[at] = classes[points[at]]
        kinds[size : size + 3] = points[size : size + 3] = 0
        at, joining, start = 0, False, stop
        while at < size:
            end = _word(points, kinds, at, extra)
            joins = unit != PRETOKENS and (
                (unit == SENTENCES and end > at) or not _stops(points, kinds, at, unit)
            )
            at = end if end > at else _other(points, kinds, at, digits)
            found += not (joins and joining)
            ends[found - 1], joining = places[at], joins
    return ends[:found]
