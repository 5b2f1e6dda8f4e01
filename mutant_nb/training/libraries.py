"""Training by a library: frequency BPE by `tokenizers`, and `unigram_lm` by SentencePiece.

Each learns from our counts, in a child process, where it can abort or be stopped at once.
"""

import contextlib
import json
import re
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.errors import InputError, TrainingError
from mutant_nb.runtime.children import Scratch
from mutant_nb.runtime.progress import POLL_SECONDS, progress
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.training.counts import (
    MAX_PRETOKEN_BYTES,
    Merge,
    Sequences,
    count_pretokens,
    summed,
    totals,
    true_counts,
)
from mutant_nb.training.mix import Mix, Trained
from mutant_nb.training.recipe import Recipe

_MAX_SYMBOLS = 2**31 - 1  # the Rust trainer's pair counts are 32-bit
_MERGES_DONE = re.compile(r'"Compute merges","current":(\d+)')
# SentencePiece drops or rewrites these, or its table format does.
_UNSAFE = re.compile("[\\s\0\u2581\u2585\ufeff]")
_PIECES_LEFT = re.compile(r"EM sub_iter=\d+ size=(\d+)")
#: SentencePiece cannot store NUL, and does not cut `<0x41>` and `<unk>` after the `<` as we do.
NOT_PORTABLE = ["\0", "<0", "<u"]
_SEEDS_PER_TOKEN = 3


def run_trainer(
    job: Mapping[str, object],
    table: pl.DataFrame,
    description: str,
    total: int,
    done: Callable[[str], int | None],
) -> Any:
    """Train on a table of words and counts. `done` reads progress from a line of the log."""
    with contextlib.closing(Scratch()) as scratch:
        folder = scratch.folder
        (folder / "job.json").write_text(json.dumps(job), encoding="ascii")
        table.write_csv(
            folder / "table.tsv", separator="\t", include_header=False, quote_style="never"
        )
        # Not multiprocessing: its spawn would run the user's script again.
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), str(folder)]
        log: deque[str] = deque(maxlen=3)
        with (
            (folder / "log").open("wb") as sink,
            (folder / "log").open(encoding="utf-8", errors="replace") as lines,
            subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink
            ) as child,
            progress(description, total, "token") as bar,
        ):
            try:
                scratch.watch(child.pid)
                while child.returncode is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(POLL_SECONDS)
                    for line in lines.readlines():
                        if (reached := done(line)) is None:
                            log.append(line.strip())
                        else:
                            bar.update(max(0, min(reached, total) - bar.n))
            finally:
                child.kill()
                scratch.watch()
        if child.returncode:
            raise TrainingError(
                f"{description}: the trainer stopped with status {child.returncode} "
                f"({' '.join(log)[-400:]}). If memory or disk ran out, train on less text."
            )
        return json.loads((folder / "result.json").read_bytes())


def learn_merges(
    rows: Sequences, tokens: Sequence[bytes], wanted: int, min_count: int, stage: str
) -> list[Merge]:
    """From any vocabulary. The Rust trainer knows only characters, so each token becomes one."""
    if int(rows.lengths @ rows.counts) > _MAX_SYMBOLS:
        raise InputError(
            "Over 2 GB of text could overflow the Rust trainer's counts. Pass engine='numba'."
        )
    first = 0x100 if len(tokens) == 256 else 0x10000  # the lower range takes half the bytes
    points = np.insert(
        rows.ids.astype(np.int32) + first, np.cumsum(rows.lengths), ord("\n")
    ).astype("<u4")
    words = points.tobytes().decode("utf-32-le").split("\n")[:-1]
    table = pl.DataFrame({"word": words, "count": rows.counts}).filter(rows.lengths > 1)
    alphabet = "".join(map(chr, range(first, first + len(tokens))))
    job = {"kind": "bpe", "alphabet": alphabet, "merges": wanted, "min_count": min_count}
    learned = run_trainer(job, table, stage, wanted, _merges_done)
    spelled = dict(zip(alphabet, tokens, strict=True))
    for left, right in learned:
        spelled[left + right] = spelled[left] + spelled[right]
    return [(spelled[left], spelled[right]) for left, right in learned]


def _merges_done(line: str) -> int | None:
    return int(found[1]) if (found := _MERGES_DONE.search(line)) else None


def train_unigram(mix: Mix, recipe: Recipe) -> Trained:
    pattern = recipe.rule.pattern
    counts, sampled = count_pretokens(mix, pattern, recipe)
    counts = _cut_reserved(counts, recipe)
    if recipe.portable:
        apart = pl.col("pretoken").str.replace_many(NOT_PORTABLE[1:], ["<\x000", "<\0u"])
        parts = counts.with_columns(apart.str.split("\0")).explode("pretoken")
        counts = summed(parts.filter(pl.col("pretoken") != ""))
    seen = true_counts(mix, pattern, recipe, sampled) if recipe.min_count > 1 else None
    seen = counts if seen is None else seen
    pieces = _frequent_pieces(counts, seen, recipe) if recipe.to_learn else []
    if recipe.portable:  # it adds scores in 32 bits, which over a long text needs a coarser grid
        pieces = [(piece, round(score * 32) / 32) for piece, score in pieces]
    return Trained(unigram_model(pieces, pattern, recipe), sampled=sampled)


def unigram_model(
    pieces: list[tuple[str, float]], pattern: str, recipe: Recipe
) -> HuggingFaceBackend:
    saved = None if recipe.portable else pattern  # SentencePiece has no regex to cut at
    return HuggingFaceBackend(
        assemble.character_unigram(pieces, saved, recipe.normalizer, recipe.control_tokens)
    )


def _cut_reserved(counts: pl.DataFrame, recipe: Recipe) -> pl.DataFrame:
    """Cut where the saved tokenizer will, so that no learned piece spells a reserved one."""
    split = assemble.reserved_split(recipe.control_tokens).pre_tokenize_str
    suspect = pl.col("pretoken").str.contains_any(["<0x", *recipe.unlearned])
    parts = [(p, n) for text, n in counts.filter(suspect).iter_rows() for p, _ in split(text)]
    cut = pl.DataFrame(parts, schema=counts.schema, orient="row")
    return summed(pl.concat([counts.filter(~suspect), cut]))


def _frequent_pieces(
    counts: pl.DataFrame, seen: pl.DataFrame, recipe: Recipe
) -> list[tuple[str, float]]:
    """SentencePiece has no least count, so it learns more to make up for the pieces that go."""
    size = recipe.to_learn
    while True:
        pieces = learned = _learn_pieces(counts, size)
        if recipe.min_count > 1:
            times = _occurrences([piece for piece, _ in learned], seen)
            # Unigram prices a character with no piece far above its one byte, so ASCII stays.
            pieces = [
                (piece, score)
                for piece, score in learned
                if times[piece] >= recipe.min_count or len(piece.encode()) == 1
            ]
        if len(pieces) >= recipe.to_learn or len(learned) < size:
            best = set(sorted(pieces, key=lambda p: (len(p[0]) > 1, -p[1]))[: recipe.to_learn])
            return [piece for piece in pieces if piece in best]
        size += max(2 * (recipe.to_learn - len(pieces)), size // 50)


def _occurrences(pieces: list[str], counts: pl.DataFrame) -> Counter[str]:
    """By Polars, so that a small job compiles nothing."""
    found = pl.col("pretoken").str.extract_many(
        pl.lit(pl.Series(pieces)).implode(), overlapping=True
    )
    parts = (
        totals(rows.with_columns(found).explode("pretoken")) for rows in counts.iter_slices(200_000)
    )
    return Counter(dict(totals(pl.concat(parts)).rows()))


def _learn_pieces(counts: pl.DataFrame, size: int) -> list[tuple[str, float]]:
    characters = summed(
        counts.with_columns(pl.col("pretoken").str.extract_all("(?s).")).explode("pretoken")
    ).sort("count", descending=True, maintain_order=True)
    present = set(characters["pretoken"])
    unsafe = sorted(filter(_UNSAFE.match, present))
    free = (char for char in map(chr, range(0xF0000, 0x110000)) if char not in present)
    escapes = dict(zip(unsafe, islice(free, len(unsafe)), strict=True))
    # SentencePiece keeps every character it sees. Where they would fill over half the
    # vocabulary, the rarest are left to byte fallback: they cut pre-tokens, as they will in use.
    rare = characters["pretoken"].slice(max(1, size // 2)).to_list()
    words = pl.col("pretoken").str.replace_many(escapes | dict.fromkeys(rare, "\n"))
    table = summed(counts.with_columns(words.str.split("\n")).explode("pretoken"))

    seeds = _SEEDS_PER_TOKEN * size
    options = {
        "vocab_size": size + 1,  # its own <unk>
        "seed_sentencepiece_size": seeds,
        "shrinking_factor": 0.75,
        "hard_vocab_limit": False,
        "character_coverage": 1.0,
        "max_sentence_length": 4 * MAX_PRETOKEN_BYTES,
        "normalization_rule_name": "identity",
        "add_dummy_prefix": False,
        "remove_extra_whitespaces": False,
        "split_by_whitespace": False,
        "split_by_unicode_script": False,
        "split_by_number": False,
        "bos_id": -1,
        "eos_id": -1,
        "num_threads": 1,  # only one thread repeats exactly
    }

    def dropped(line: str) -> int | None:
        return seeds - int(found[1]) if (found := _PIECES_LEFT.search(line)) else None

    job = {"kind": "unigram", "options": options}
    table = table.filter(pl.col("pretoken") != "")
    learned = run_trainer(job, table, "Choosing pieces", seeds - size, dropped)
    restore = str.maketrans({escape: char for char, escape in escapes.items()})
    # On a grid of 2**-10, sums are exact, so every library finds the same best path.
    return [(piece.translate(restore), round(score * 1024) / 1024) for piece, score in learned]
