"""One compiled scanner for any pattern: it runs the pattern's program over bits of characters."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, normalizers

from mutant_nb.runtime.jit import in_place, inlined
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode import program as p
from mutant_nb.tokenizer.encode.trie import NONE, Bytes, character_at

_PAGE = 256  # characters are looked up this many at a time, when one of them first occurs
_GAVE_UP = -2
_MOST_FORKS = 1 << 20
_RETRIES = 1000  # for each character


class Scanner:
    def __init__(self, program: p.Program) -> None:
        self._steps, self._bits = program.steps, np.zeros(0x110000, np.int64)
        self._removers = [normalizers.Replace(Regex(members), "") for members in program.sets]

    def scan(self, data: bytes, documents: Integers, isolated: bool = True) -> Integers | None:
        """Where each pre-token ends, given where each document does. None if it is too hard.

        Text between matches is a pre-token if `isolated`, and else joins the match after it.
        """
        room = int(np.diff(documents, prepend=0).max(initial=0)) + 1
        work = np.empty((2, room), np.int64), np.empty((min(room + 999, _MOST_FORKS), 3), np.int64)
        given = np.frombuffer(data, np.uint8), documents, self._steps, self._bits, isolated
        marks, unseen = np.empty((len(self._steps), 2), np.int64), np.zeros(0x110000 // _PAGE, bool)
        ends, done, found = np.empty(len(data), np.int64), 0, 0
        while done < len(documents):
            done, found = _scan(*given, *work, marks, unseen, ends, done, found)
            if done == _GAVE_UP:
                return None
            for page in np.flatnonzero(unseen):
                self._look_up(np.arange(page * _PAGE, (page + 1) * _PAGE, dtype="<u4"))
            unseen[:] = False
        return ends[:found]

    def _look_up(self, points: NDArray[np.uint32]) -> None:
        text, bits = points.tobytes().decode("utf-32-le"), np.full(_PAGE, (2 << 62) - 1)
        for number, remover in enumerate(self._removers, 1):
            others = np.frombuffer(remover.normalize_str(text).encode("utf-32-le"), "<u4")
            bits[others % _PAGE] ^= 1 << number
        self._bits[points] = bits


@lru_cache(maxsize=16)
def scanner_for(pattern: str) -> Scanner | None:
    program = p.compile_pattern(pattern)
    return Scanner(program) if program else None


@inlined
def _match(
    steps: Integers, bits: Integers, at: int, forks: Integers, marks: Integers, retries: int
) -> int:
    """Where the match from here ends, or NONE. A fork is its step, and its last and first place."""
    step = open_forks = 0
    while True:
        while steps[step, p.KIND] == p.FORK and not bits[at] & steps[step + 1, p.FIRST]:
            step = steps[step, p.TARGET]
        kind, target, fails = steps[step, p.KIND], steps[step, p.TARGET], False
        if kind <= p.HOLD:
            members, least = steps[step, p.SET], at + steps[step, p.LEAST]
            most, step = at + steps[step, p.MOST], step + 1
            while bits[at] & members and at < most:
                at += 1
            while kind == p.RUN and at > least and not bits[at] & steps[step, p.FIRST]:
                at -= 1
            fails = at < least
            if kind == p.RUN and at > least:
                forks[open_forks, 0], forks[open_forks, 1] = step, at - 1
                forks[open_forks, 2], open_forks = least, open_forks + 1
        elif kind == p.MATCH:
            return at
        elif kind == p.JUMP:
            step = target
        elif kind == p.FORK:
            forks[open_forks, 0], forks[open_forks, 1], forks[open_forks, 2] = target, at, at
            open_forks, step = open_forks + 1, step + 1
        elif kind == p.MARK:
            marks[step, 0], marks[step, 1], step = open_forks, at, step + 1
        elif kind == p.BEHIND:
            fails = (at > 0 and bits[at - 1] & steps[step, p.SET] != 0) != steps[step, p.LEAST]
            step += 1
        elif kind == p.FAIL:
            fails = True
        else:
            at = marks[target, 1] if kind == p.REWIND else at
            open_forks, step = marks[target, 0], step + 1
        if fails:
            if not open_forks:
                return NONE
            last, retries = open_forks - 1, retries - 1
            step, at = forks[last, 0], forks[last, 1]
            forks[last, 1], open_forks = at - 1, open_forks - (at == forks[last, 2])
        if open_forks == len(forks) or not retries:
            return _GAVE_UP


@in_place
def _scan(
    data: Bytes,
    documents: Integers,
    steps: Integers,
    table: Integers,
    isolated: bool,
    characters: Integers,
    forks: Integers,
    marks: Integers,
    unseen: NDArray[np.bool_],
    ends: Integers,
    first: int,
    found: int,
) -> tuple[int, int]:
    """It stops before a document with an `unseen` page. Returns how many are done, and ends."""
    bits, places = characters[0], characters[1]
    for document in range(first, len(documents)):
        place, size, known = documents[document - 1] if document else 0, 0, True
        while place < documents[document]:
            point, following = character_at(data, place)
            bits[size], places[size] = table[point], place
            if not bits[size]:
                unseen[point // _PAGE], known = True, False
            size, place = size + 1, following
        if not known:
            return document, found
        bits[size], places[size] = p.ANYWHERE, place  # in no set, so no run needs a bounds check
        at = cut = 0
        while at < size:
            end = NONE
            if bits[at] & steps[0, p.FIRST]:
                end = _match(steps, bits, at, forks, marks, _RETRIES * (size + _RETRIES))
            if end == _GAVE_UP:
                return _GAVE_UP, found
            if end == NONE:
                at += 1
                continue
            if isolated and cut < at:
                ends[found], found = places[at], found + 1
            ends[found], found, at, cut = places[end], found + 1, end, end
        if cut < size:
            ends[found], found = place, found + 1
    return len(documents), found
