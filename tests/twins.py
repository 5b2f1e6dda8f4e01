"""Slow, readable versions of the fast code, to test it against."""

from collections import Counter
from itertools import pairwise

from tokenizers import Regex, pre_tokenizers

from mutant_nb.tokenizer.stock import BYTE_ORDER


def split(pattern, text):
    pieces = pre_tokenizers.Split(Regex(pattern), "isolated").pre_tokenize_str(text)
    return [piece for piece, _ in pieces]


def merged(row, pair):
    """Leftmost first."""
    out = []
    for token in row:
        if out and (out[-1], token) == pair:
            out[-1] += token
        else:
            out.append(token)
    return tuple(out)


def frequency_bpe(pretokens, steps, start=()):
    """Recount every pair at every step. Returns `start` and the new merges."""
    rows = Counter(tuple(bytes([byte]) for byte in text.encode()) for text in pretokens)
    ids = {bytes([byte]): index for index, byte in enumerate(BYTE_ORDER)}
    merges = []
    for step in range(len(start) + steps):
        if step < len(start):
            best = start[step]
        else:
            counts = Counter()
            for row, weight in rows.items():
                for pair in pairwise(row):
                    counts[pair] += weight
            if not counts:
                break
            best = min(counts, key=lambda pair: (-counts[pair], ids[pair[0]], ids[pair[1]]))
        merges.append(best)
        ids.setdefault(best[0] + best[1], len(ids))
        rows = Counter({merged(row, best): weight for row, weight in rows.items()})
    return merges


def tokens_over_words(tokens):
    """For each word of the text that these tokens spell, how many of them overlap it."""
    owners = [index for index, token in enumerate(tokens) for _ in token]
    words, position = [set()], 0
    for char in b"".join(tokens).decode():
        size = len(char.encode())
        if char.isspace() and char not in "\x1c\x1d\x1e\x1f":
            words.append(set())
        elif char == "中":
            words += [set(owners[position : position + size]), set()]
        else:
            words[-1] |= set(owners[position : position + size])
        position += size
    return [len(word) for word in words if word]
