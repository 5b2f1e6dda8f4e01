"""Slow, readable versions of the fast code, to test it against."""

import math
from collections import Counter, defaultdict
from itertools import accumulate, groupby, pairwise

from tokenizers import Regex, pre_tokenizers

from mutant_nb.tokenizer.assemble import BYTE_ORDER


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


def _g(x):
    return x * math.log2(x) if x else 0


def _mdl(c, u, v, n, length, same, apart, **_):
    c = apart
    parts = _g(u) - _g(u - 2 * c) if same else _g(u) - _g(u - c) + _g(v) - _g(v - c)
    saved = _g(n) - _g(n - c) - parts + _g(c) - (24 + 8 * length)
    return saved if saved > 0 else None


def _morpheme(c, m, **_):
    return c * math.exp(2 * m) if c * math.exp(2 * m) >= 1 else None


#: Each score as published, with its least count.
FORMULAS = {
    "bpe_frequency": (1, lambda c, **_: c),
    "length_penalized": (1, lambda c, length, **_: c / length**0.5),
    "wordpiece_pmi": (2, lambda c, u, v, **_: c / ((u + 1) * (v + 1))),
    "wp_bpe_base": (1, lambda c, u, v, **_: c / (u * v)),
    "wp_bpe_ft": (2, lambda c, u, v, **_: c / (u * v)),
    "wp_bpe_pig": (1, lambda c, r, **_: c * math.log2(r)),
    "wp_bpe_ppig": (2, lambda c, r, length, **_: c * max(0, math.log2(r)) / length**0.35),
    "wp_bpe_scp": (2, lambda c, u, v, **_: max(0, c - 0.75) / math.sqrt(u * v)),
    "wp_bpe_npmi": (2, lambda c, r, n, **_: c**0.5 * math.log(r) / -math.log(c / n)),
    "mdl_bits": (2, _mdl),
    "morpheme_bpe": (1, _morpheme),
}


def _as_bytes(text):
    return tuple(bytes([byte]) for byte in text.encode())


def _alignments(lexicon):
    """M for each pair, from rows of tokens and the byte offsets of their gold cuts."""
    votes = defaultdict(list)
    for row, cuts in lexicon:
        ends = [0, *accumulate(map(len, row))]
        for index, pair in enumerate(pairwise(row)):
            votes[pair].append(-1 if any(ends[index] < c < ends[index + 2] for c in cuts) else 1)
    return {pair: sum(cast) / len(cast) for pair, cast in votes.items()}


def scored_bpe(pretokens, steps, least, formula, morphs=(), start=()):
    """Recount every statistic at every step, and merge the best pair, after those of `start`."""
    rows = {_as_bytes(text): weight for text, weight in Counter(pretokens).items()}
    lexicon = [(_as_bytes("".join(m)), [*accumulate(len(p.encode()) for p in m)]) for m in morphs]
    ids = {bytes([byte]): index for index, byte in enumerate(BYTE_ORDER)}
    merges = list(start)
    for pair in start:
        ids.setdefault(pair[0] + pair[1], len(ids))
        rows = {merged(row, pair): weight for row, weight in rows.items()}
    while len(merges) < steps:
        tokens, counts, apart = Counter(), Counter(), Counter()
        for row, weight in rows.items():
            for token, run in groupby(row):
                size = len(list(run))
                tokens[token] += size * weight
                apart[token] += size // 2 * weight
            for pair in pairwise(row):
                counts[pair] += weight
        n, alignment, scores = tokens.total(), _alignments(lexicon), {}
        for (a, b), c in counts.items():
            u, v = tokens[a], tokens[b]
            stats = {"c": c, "u": u, "v": v, "n": n, "r": c * n / (u * v), "length": len(a + b)}
            stats |= {"same": a == b, "apart": apart[a] if a == b else c}
            if c >= least and (score := formula(**stats, m=alignment.get((a, b), 0))) is not None:
                scores[a, b] = score
        if not scores:
            break
        top = max(scores.values())
        tied = [pair for pair, score in scores.items() if math.isclose(score, top, rel_tol=1e-11)]
        merges.append(best := min(tied, key=lambda pair: (ids[pair[0]], ids[pair[1]])))
        ids.setdefault(best[0] + best[1], len(ids))
        rows = {merged(row, best): weight for row, weight in rows.items()}
        lexicon = [(merged(row, best), cuts) for row, cuts in lexicon]
    return merges


def boundless_bpe(lines, size):
    """A line is a list of pre-tokens. Two of them may merge once each is a single token."""
    lines = [[_as_bytes(text) for text in line] for line in lines]
    ids = {bytes([byte]): index for index, byte in enumerate(BYTE_ORDER)}
    merges = []
    while len(ids) < size:
        counts = Counter(pair for line in lines for word in line for pair in pairwise(word))
        counts.update(a + b for line in lines for a, b in pairwise(line) if len(a) == len(b) == 1)
        if not counts:
            break
        merges.append(best := min(counts, key=lambda p: (-counts[p], ids[p[0]], ids[p[1]])))
        ids.setdefault(best[0] + best[1], len(ids))
        for line in lines:
            joined = []
            for word in line:
                if joined and len(word) == 1 and joined[-1] + word == best:
                    joined[-1] = (best[0] + best[1],)
                else:
                    joined.append(word)
            line[:] = [merged(word, best) for word in joined]
    return list(dict.fromkeys(merges))


def entropy_patches(training, text, order=3, threshold=4.2, shortest=2, longest=16):
    following = defaultdict(Counter)
    for data in map(str.encode, training):
        for index, byte in enumerate(data):
            for length in range(min(order, index) + 1):
                following[data[index - length : index]][byte] += 1
    data, patches = text.encode(), [b""]
    for index in range(len(data)):
        contexts = (data[start:index] for start in range(max(0, index - order), index + 1))
        seen = next(following[c] for c in contexts if following[c].total() >= 2)
        chances = [(seen[byte] + 0.05) / (seen.total() + 256 * 0.05) for byte in range(256)]
        surprising = -sum(p * math.log2(p) for p in chances) > threshold
        if len(patches[-1]) == longest or (len(patches[-1]) >= shortest and surprising):
            patches.append(b"")
        patches[-1] += data[index : index + 1]
    return patches


def bigram_bits(training, test, size):
    """Interpolated Kneser-Ney with a discount of 0.75, over documents of ids."""
    counts = Counter(pair for ids in training for pair in pairwise([None, *ids]))
    bits = 0
    for left, right in (pair for ids in test for pair in pairwise([None, *ids])):
        chance = (1 + sum(b == right for _, b in counts)) / (len(counts) + size)
        if after := [count for (a, _), count in counts.items() if a == left]:
            chance = (max(counts[left, right] - 0.75, 0) + 0.75 * len(after) * chance) / sum(after)
        bits -= math.log2(chance)
    return bits
