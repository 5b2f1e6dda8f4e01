"""The child process in which a native trainer runs: `python worker.py FOLDER`.

It reads `job.json` and `table.tsv` (a word and its count a line) and writes `result.json`. It
imports nothing from the package, so that it starts at once.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def _repeated(table: Path) -> Iterator[str]:
    """The Rust trainer takes text, not counts."""
    with table.open(encoding="utf-8", newline="\n") as lines:
        for line in lines:
            word, count = line.split("\t")
            full, rest = divmod(int(count), 256)
            for _ in range(full):
                yield f"{word} " * 256
            yield f"{word} " * rest


def train_bpe(folder: Path, job: dict[str, Any]) -> object:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    trainer = trainers.BpeTrainer(
        vocab_size=len(job["alphabet"]) + job["merges"],
        min_frequency=job["min_count"],
        initial_alphabet=list(job["alphabet"]),
        progress_format="json",
    )
    tokenizer.train_from_iterator(_repeated(folder / "table.tsv"), trainer)
    return json.loads(tokenizer.to_str())["model"]["merges"]


def train_unigram(folder: Path, job: dict[str, Any]) -> object:
    import sentencepiece

    # Relative names: the library splits its input path at commas.
    sentencepiece.SentencePieceTrainer.train(
        input="table.tsv", input_format="tsv", model_prefix="unigram", **job["options"]
    )
    model = sentencepiece.SentencePieceProcessor(
        model_proto=(folder / "unigram.model").read_bytes()
    )
    ids = [index for index in range(model.get_piece_size()) if not model.is_unknown(index)]
    return [(model.id_to_piece(index), model.get_score(index)) for index in ids]


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_bytes())
    result = (train_bpe if job["kind"] == "bpe" else train_unigram)(folder, job)
    (folder / "result.json").write_text(json.dumps(result), encoding="ascii")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
