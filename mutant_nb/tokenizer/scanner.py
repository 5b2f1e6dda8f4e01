"""One compiled scanner that cuts text by any regex as Oniguruma would, and counts the pre-tokens.

A regex is first read into a program of steps. Only its structure is read here. What matches one
character, such as `[a-z]`, stays text: it is a *set*, with a bit of its own, and Oniguruma itself
is asked which characters are in it. The scanner then runs the program over the characters' bits.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray
from tokenizers import Regex, normalizers

from mutant_nb.runtime.jit import in_place, inlined, prefetch
from mutant_nb.tokenizer.lookup import LOW, NONE, Bytes, character_at, chunk, hashed
from mutant_nb.tokenizer.segmenter import Integers

#: RUN takes LEAST to MOST characters of a SET, and gives them back one by one unless it is a HOLD.
#: FORK goes on, and to its TARGET if that fails. CUT forgets the forks since the MARK at TARGET,
#: and REWIND also returns to where that was. BEHIND needs LEAST characters of a SET just before.
RUN, HOLD, FORK, JUMP, MARK, CUT, REWIND, BEHIND, FAIL, MATCH = range(10)
#: Columns. FIRST has the bits of the sets that the text must go on with, for success from here.
KIND, SET, LEAST, MOST, TARGET, FIRST = range(6)
#: Every character has this bit, and so has the end of the text.
ANYWHERE = 1

_MOST_SETS = 62
_MOST_STEPS = 5000
_ENDLESS = 1 << 40
_PART = regex.compile(
    r"(?P<set>(?P<list>\[\^?(?:\\.|[^\[\]\\]|(?&list))+\])|\\[pP]\{[^}]+\}|\\x\{\w+\}|\\x[0-7]\w"
    r"|\\u\w{4}|\\[sSdDwWrntfv\W]|[^()\[\]{}|*+?^$\\])"
    r"|\((?:\?(?:[:>=!]|<[=!]|i:))?|[|)$]|\\z",
    regex.DOTALL,
)
_REPEAT = re.compile(r"([*+?])([+?]?)|\{(\d+)(?:(,)(\d*))?\}(\??)")
# Without regard to case, one character may match two, as ß does "ss".
_PLAIN_LETTERS = re.compile(r"(?!.*(s[st]|f[fil]))[a-z'|\[\]]+", re.ASCII | re.IGNORECASE)
_PAGE = 256  # characters are looked up this many at a time, when one of them first occurs
_GAVE_UP = -2
_MOST_FORKS = 1 << 20
_RETRIES = 1000  # for each character
_AT_ONCE = 256  # pre-tokens whose slots are asked for together

Step = tuple[int, int, int, int, int]  # with its TARGET counted from itself


class _UnsupportedError(Exception):
    pass


@dataclass(frozen=True)
class Program:
    steps: Integers
    #: The regex of the set with bit 2, with bit 4, and so on.
    sets: list[str]


@lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> Program | None:
    """None if it can match empty text, or has a rarer construct, such as a back-reference."""
    reader = _Reader(pattern)
    try:
        code, may_be_empty = reader.choice()
    except (_UnsupportedError, RecursionError):
        return None
    if may_be_empty or reader.at < len(pattern) or len(reader.sets) > _MOST_SETS:
        return None
    steps = np.array([(*step, 0) for step in [*code, _step(MATCH)]], np.int64)
    steps[:, TARGET] += np.arange(len(steps))
    return Program(_with_first(steps), list(reader.sets))


def _step(kind: int, target: int = 0) -> Step:
    return kind, 0, 0, 0, target


def _atomic(code: list[Step], end: int = CUT) -> list[Step]:
    return [_step(MARK), *code, _step(end, -len(code) - 1)]


def _unless(code: list[Step]) -> list[Step]:
    return [*_atomic([_step(FORK, len(code) + 3), *code]), _step(FAIL)]


@dataclass
class _Reader:
    """Each method returns the code of what it read, and whether that can match empty text."""

    pattern: str
    at: int = 0
    sets: dict[str, int] = field(default_factory=dict)
    wrapper: str = "{}"

    def choice(self) -> tuple[list[Step], bool]:
        code, empty = list[Step](), True
        while self.pattern[self.at : self.at + 1] not in ("", "|", ")"):
            more, none = self.repeated(*self.item())
            code, empty = code + more, empty and none
            if len(code) > _MOST_STEPS:
                raise _UnsupportedError
        if not self.pattern.startswith("|", self.at):
            return code, empty
        self.at += 1
        rest, none = self.choice()
        return [_step(FORK, len(code) + 2), *code, _step(JUMP, len(rest) + 1), *rest], empty or none

    def one_of(self, members: str) -> list[Step]:
        bit = self.sets.setdefault(self.wrapper.format(members), 2 << len(self.sets))
        return [(HOLD, bit, 1, 1, 0)]

    def item(self) -> tuple[list[Step], bool]:
        if not (found := _PART.match(self.pattern, self.at)):
            raise _UnsupportedError
        part, self.at, outer = found[0], found.end(), self.wrapper
        if found["set"]:
            return self.one_of(part), False
        if part in ("$", r"\z"):
            return _unless(self.one_of(r"[^\n]" if part == "$" else r"[\s\S]")), True
        self.wrapper = "(?i:{})" if part == "(?i:" else outer
        code, empty = self.choice()
        inside, self.wrapper = self.pattern[found.end() : self.at], outer
        if self.at == len(self.pattern) or (
            part == "(?i:" and not _PLAIN_LETTERS.fullmatch(inside)
        ):
            raise _UnsupportedError
        self.at += 1
        if part in ("(?<=", "(?<!"):
            if not _is_one(code):
                raise _UnsupportedError
            return [(BEHIND, code[0][SET], part == "(?<=", 0, 0)], True
        if part in ("(?=", "(?!"):
            return _atomic(code, REWIND) if part == "(?=" else _unless(code), True
        return _atomic(code) if part == "(?>" else code, empty

    def repeated(self, code: list[Step], empty: bool) -> tuple[list[Step], bool]:
        if not (found := _REPEAT.match(self.pattern, self.at)):
            return code, empty
        sign, manner, low, comma, high, lazy = found.groups()
        self.at, manner = found.end(), manner or lazy
        if sign:
            least, most = int(sign == "+"), 1 if sign == "?" else _ENDLESS
        else:
            least, most = int(low), int(high or _ENDLESS) if comma else int(low)
        copies = least + 1 if most == _ENDLESS else most
        # To Oniguruma, x{2}? is an optional x{2}.
        if empty or least > most or copies * len(code) > _MOST_STEPS or (lazy and not comma):
            raise _UnsupportedError
        if _is_one(code) and manner != "?":
            return [(HOLD if manner else RUN, code[0][SET], least, most, 0)], not least
        rest = list[Step]()
        for _ in range(copies - least):
            body = [*code, *rest] if most < _ENDLESS else [*code, _step(JUMP)]
            skip = [_step(FORK, 2), _step(JUMP, len(body) + 1)]
            rest = (skip if manner == "?" else [_step(FORK, len(body) + 1)]) + body
        if most == _ENDLESS:
            rest[-1] = _step(JUMP, 1 - len(rest))
        return _atomic(code * least + rest) if manner == "+" else code * least + rest, not least


def _is_one(code: list[Step]) -> bool:
    return [(step[KIND], step[LEAST], step[MOST]) for step in code] == [(HOLD, 1, 1)]


def _with_first(steps: Integers) -> Integers:
    """What follows a cut says nothing: the way that reaches it first is kept, right or wrong."""
    first, before = steps[:, FIRST], None
    while before != (before := first.tolist()):
        for at, (kind, members, least, _, target, _) in reversed(list(enumerate(steps.tolist()))):
            if kind in (CUT, REWIND, MATCH):
                first[at] = ANYWHERE
            elif kind in (RUN, HOLD):
                first[at] = members | (0 if least else first[at + 1])
            elif kind in (FORK, JUMP):
                first[at] = first[target] | (first[at + 1] if kind == FORK else 0)
            elif kind != FAIL:
                first[at] = first[at + 1]
    return steps


class Scanner:
    def __init__(self, program: Program) -> None:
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
    program = compile_pattern(pattern)
    return Scanner(program) if program else None


@inlined
def _match(
    steps: Integers, bits: Integers, at: int, forks: Integers, marks: Integers, retries: int
) -> int:
    """Where the match from here ends, or NONE. A fork is its step, and its last and first place."""
    step = open_forks = 0
    while True:
        while steps[step, KIND] == FORK and not bits[at] & steps[step + 1, FIRST]:
            step = steps[step, TARGET]
        kind, target, fails = steps[step, KIND], steps[step, TARGET], False
        if kind <= HOLD:
            members, least = steps[step, SET], at + steps[step, LEAST]
            most, step = at + steps[step, MOST], step + 1
            while bits[at] & members and at < most:
                at += 1
            while kind == RUN and at > least and not bits[at] & steps[step, FIRST]:
                at -= 1
            fails = at < least
            if kind == RUN and at > least:
                forks[open_forks, 0], forks[open_forks, 1] = step, at - 1
                forks[open_forks, 2], open_forks = least, open_forks + 1
        elif kind == MATCH:
            return at
        elif kind == JUMP:
            step = target
        elif kind == FORK:
            forks[open_forks, 0], forks[open_forks, 1], forks[open_forks, 2] = target, at, at
            open_forks, step = open_forks + 1, step + 1
        elif kind == MARK:
            marks[step, 0], marks[step, 1], step = open_forks, at, step + 1
        elif kind == BEHIND:
            fails = (at > 0 and bits[at - 1] & steps[step, SET] != 0) != steps[step, LEAST]
            step += 1
        elif kind == FAIL:
            fails = True
        else:
            at = marks[target, 1] if kind == REWIND else at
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
        bits[size], places[size] = ANYWHERE, place  # in no set, so no run needs a bounds check
        at = cut = 0
        while at < size:
            end = NONE
            if bits[at] & steps[0, FIRST]:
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


def word_ends(data: bytes, documents: Integers) -> Integers:
    """Where each document ends, and most places between a space and a character that is none."""
    ends = np.empty(len(data) + len(documents), np.int64)
    return ends[: _word_ends(np.frombuffer(data, np.uint8), documents, ends)]


@in_place
def _word_ends(data: Bytes, documents: Integers, ends: Integers) -> int:
    found = start = 0
    for stop in documents:
        spaces = found
        for at in range(start + 3, stop):
            ends[np.uint64(spaces)] = at
            spaces += data[np.uint64(at)] == 0x20
        for index in range(found, spaces):
            at = ends[index]
            # No whitespace is in ASCII past the space, or from U+00C0 to U+0FFF.
            is_ascii, has_two = 0x20 < data[at - 1] < 0x80, 0xC2 < data[at - 2] < 0xE0
            ends[found], found = at, found + (is_ascii | has_two | (data[at - 3] == 0xE0))
        ends[found], found, start = stop, found + (stop > start), stop
    return found


class Distinct(NamedTuple):
    #: The distinct pre-tokens end to end, in the order in which they first occur.
    data: bytes
    ends: Integers
    counts: Integers
    #: For each pre-token of the text, which of those it is.
    places: NDArray[np.int32]


def count_distinct(data: bytes, ends: Integers) -> Distinct:
    slots, codes = np.zeros(_AT_ONCE, np.int64), np.empty(_AT_ONCE, np.int64)
    # Zeros take no memory until they are written to.
    kept, rows = np.zeros(len(data), np.uint8), np.zeros((len(ends) + 1, 2), np.int64)
    places = np.empty(len(ends), np.int32)
    given, done, found = (np.frombuffer(data, np.uint8), ends, places), 0, 0
    while done < len(ends):
        old, slots = slots, np.zeros(8 * len(slots), np.int64)
        done, found = _count(*given, old, slots, codes, kept, rows, done, found)
    bounds, counts = rows[1 : found + 1].T.copy()
    return Distinct(kept[: rows[found, 0]].tobytes(), bounds, counts, places)


@in_place
def _count(
    data: Bytes,
    ends: Integers,
    places: NDArray[np.int32],
    old: Integers,
    slots: Integers,
    codes: Integers,
    kept: Bytes,
    rows: Integers,
    done: int,
    found: int,
) -> tuple[int, int]:
    """Move the `old` slots to these, and count until they are half full.

    A slot holds a pre-token's hash and its row; a row, where it ends in `kept` and its count.
    """
    mask = len(slots) - 1
    for entry in old:
        slot = entry >> 32 & mask
        while entry and slots[slot]:
            slot = (slot + 1) & mask
        slots[slot] |= entry
    while done < len(ends) and 2 * found < len(slots):
        size, start = min(len(codes), len(ends) - done), ends[done - 1] if done else 0
        for index in range(size):
            codes[index], start = hashed(data, start, ends[done + index]), ends[done + index]
            prefetch(slots, codes[index] & mask)
        start = ends[done - 1] if done else 0
        for index in range(size):
            code, length = codes[index], ends[done + index] - start
            slot = code & mask
            while slots[slot]:
                row = slots[slot] & LOW
                first, same = rows[row - 1, 0], 0
                if slots[slot] >> 32 == code and rows[row, 0] - first == length:
                    while same < length and chunk(kept, first + same, length - same) == chunk(
                        data, start + same, length - same
                    ):
                        same += 8
                    if same >= length:
                        break
                slot = (slot + 1) & mask
            if not slots[slot]:
                first, found = rows[found, 0], found + 1
                for at in range(length):
                    kept[first + at] = data[start + at]
                slots[slot], rows[found, 0] = code << 32 | found, first + length
            rows[slots[slot] & LOW, 1] += 1
            places[done + index], start = (slots[slot] & LOW) - 1, start + length
        done += size
    return done, found
