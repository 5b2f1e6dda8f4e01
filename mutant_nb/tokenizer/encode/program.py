"""A regex as instructions for the scanner, with the meaning that Oniguruma gives it.

Only its structure is read here. What matches one character, such as `[^\\s\\p{L}]`, stays text: it
is a *set*, with a bit of its own, and Oniguruma itself is asked which characters are in it.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import regex

from mutant_nb.tokenizer.backend import Integers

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
