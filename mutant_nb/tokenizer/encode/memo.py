"""Short pieces of text with their ids, in an open-addressed table that is emptied when full."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64
from numba.extending import intrinsic

from mutant_nb.runtime.jit import inlined
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.trie import MIXER, Bytes

LOW = (1 << 32) - 1


class Memo(NamedTuple):
    #: The high half of a piece's hash, and its place in the store; 0 if free.
    slots: Integers
    #: First the last place used and the number of pieces. Then for each piece its length and its
    #: number of ids, packed; its bytes, eight at a time; and its ids.
    store: Integers


def new_memo(pieces: int, room: int) -> Memo:
    memo = Memo(np.zeros(2 << pieces.bit_length(), np.int64), np.zeros(room + 2, np.int64))
    memo.store[0] = 1
    return memo


@intrinsic  # type: ignore[untyped-decorator]
def _eight_bytes(_: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.gep(
            context.make_array(data)(context, builder, values[0]).data, [values[1]]
        )
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return int64(data, int64), generate


@inlined
def chunk(data: Bytes, at: int, left: int) -> int:
    """The next bytes as one number: eight, or as many as are left of the piece."""
    if at + 8 <= len(data):
        return int(_eight_bytes(data, at) << 8 * max(8 - left, 0))
    value = 0
    for index in range(min(left, 8)):
        value |= int(np.int64(data[at + index]) << 8 * (index + max(8 - left, 0)))
    return value


@inlined
def hashed(data: Bytes, start: int, end: int) -> int:
    code = end - start
    for at in range(start, end, 8):
        code = (code ^ chunk(data, at, end - at)) * MIXER
        code = (code ^ code >> 32) * MIXER
    return code >> 32


@inlined
def recall(memo: Memo, code: int, data: Bytes, start: int, end: int, ids: Integers, to: int) -> int:
    """Copy a piece's ids to their place. Returns how many: 0 if it is not here."""
    slots, store = memo
    slot = code & (len(slots) - 1)
    while slots[slot]:
        place, at = slots[slot] & LOW, start
        if slots[slot] >> 32 == code and store[place] >> 32 == end - start:
            count = store[place] & LOW
            while at < end and store[place + 1] == chunk(data, at, end - at):
                place, at = place + 1, at + 8
            if at >= end:
                for index in range(count):
                    ids[to + index] = store[place + 1 + index]
                return int(count)
        slot = (slot + 1) & (len(slots) - 1)
    return 0


@inlined
def remember(memo: Memo, code: int, data: Bytes, start: int, end: int, ids: Integers) -> None:
    slots, store = memo
    if store[0] + 3 + (end - start) // 8 + len(ids) > len(store) or 2 * store[1] > len(slots):
        for slot in range(len(slots)):
            slots[slot] = 0
        store[0], store[1] = 1, 0
    slot, place = code & (len(slots) - 1), store[0] + 1
    while slots[slot]:
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot], store[place] = code << 32 | place, (end - start) << 32 | len(ids)
    for at in range(start, end, 8):
        store[place + 1], place = chunk(data, at, end - at), place + 1
    for index in range(len(ids)):
        store[place + 1 + index] = ids[index]
    store[0], store[1] = place + len(ids), store[1] + 1
