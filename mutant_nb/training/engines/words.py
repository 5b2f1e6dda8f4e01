"""The distinct pieces of a text and their counts, by a compiled loop."""

import numpy as np

from mutant_nb.runtime.jit import in_place, prefetch
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.memo import LOW, chunk, hashed
from mutant_nb.tokenizer.encode.trie import Bytes

_AT_ONCE = 256  # pieces whose slots are asked for together


def distinct(data: bytes, ends: Integers) -> tuple[bytes, Integers, Integers]:
    """The distinct pieces end to end, where each ends, and how often each occurs."""
    slots, codes = np.zeros(_AT_ONCE, np.int64), np.empty(_AT_ONCE, np.int64)
    # Zeros take no memory until they are written to.
    kept, rows = np.zeros(len(data), np.uint8), np.zeros((len(ends) + 1, 2), np.int64)
    given, done, found = (np.frombuffer(data, np.uint8), ends), 0, 0
    while done < len(ends):
        old, slots = slots, np.zeros(8 * len(slots), np.int64)
        done, found = _tally(*given, old, slots, codes, kept, rows, done, found)
    bounds, counts = rows[1 : found + 1].T.copy()
    return kept[: rows[found, 0]].tobytes(), bounds, counts


@in_place
def _tally(
    data: Bytes,
    ends: Integers,
    old: Integers,
    slots: Integers,
    codes: Integers,
    kept: Bytes,
    rows: Integers,
    done: int,
    found: int,
) -> tuple[int, int]:
    """Move the `old` slots to these, and count until they are half full.

    A slot holds a piece's hash and its row; a row, where the piece ends in `kept` and its count.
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
            start += length
        done += size
    return done, found
