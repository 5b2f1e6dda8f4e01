"""The distinct pieces of a text, by a compiled loop."""

import numpy as np
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.memo import chunk, hashed
from mutant_nb.tokenizer.encode.trie import Bytes

Small = NDArray[np.int32]


@compiled
def distinct(data: Bytes, ends: Integers) -> tuple[Small, Bytes, Integers]:
    """Each piece's number among the distinct ones; and those end to end, with their bounds."""
    size = 2
    while size < 1.25 * len(ends):
        size *= 2
    slots, numbers = np.zeros(size, np.int32), np.empty(len(ends), np.int32)
    kept, bounds = np.empty(len(data), np.uint8), np.zeros(len(ends) + 1, np.int64)
    found = start = 0
    for piece, end in enumerate(ends):
        length, slot = end - start, hashed(data, start, end) & (size - 1)
        while slots[slot]:  # a number plus one
            first, same = bounds[slots[slot] - 1], 0
            if bounds[slots[slot]] - first == length:
                while same < length and chunk(kept, first + same, length - same) == chunk(
                    data, start + same, length - same
                ):
                    same += 8
                if same >= length:
                    break
            slot = (slot + 1) & (size - 1)
        if not slots[slot]:
            for at in range(length):
                kept[bounds[found] + at] = data[start + at]
            bounds[found + 1], found = bounds[found] + length, found + 1
            slots[slot] = found
        numbers[piece], start = slots[slot] - 1, end
    return numbers, kept[: bounds[found]], bounds[: found + 1]
