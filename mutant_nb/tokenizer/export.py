"""`Tokenizer.export`: write an engine's format, and have that engine check it."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import sample_evenly
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import InputError, notify
from mutant_nb.runtime.outputs import writing
from mutant_nb.runtime.tables import Summary
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.control import Config
from mutant_nb.tokenizer.formats import gguf, tiktoken
from mutant_nb.tokenizer.formats import sentencepiece as spm
from mutant_nb.tokenizer.parsed import as_bpe, as_character_unigram, as_unigram
from mutant_nb.tokenizer.segmenter import Backend, Segmenter

FORMATS: dict[str, Any] = {".gguf": gguf, ".tiktoken": tiktoken, ".model": spm}
#: Text on which engines are most likely to disagree.
AWKWARD = [
    "In 1947, 12345678 people paid ₹1,00,000.50 (१२३४५ or 2½).",
    "क्\u200cष \u0958 ﬁ 10⁶ ＡＢ e\u0301 ǅ 👩\u200d👩\u200d👧",
    "<unk> a<0x41> ▁a \0",
    f"\ufeff{'-' * 23}\n{' ' * 45}x\t\t\t\n\n\n\n\n.......",
    "  It's  THEY'LL\tgetUser()\r\n\n    x = 1  \n ",
]
_ONLY_PYTHON = "It is Python code, so there is no file to give an engine."
_SAMPLE_BYTES = 5_000_000
_INSTALL = {"llama.cpp": "Put llama-tokenize on the PATH", "tiktoken": "Install tiktoken"}


@dataclass(frozen=True)
class Exported:
    path: Path
    engine: str
    #: How many texts the engine encoded; none if it is not installed.
    checked: int
    #: On how many of them its ids were not ours.
    different: int
    #: Its tokens on them all, as a multiple of ours.
    token_ratio: float | None

    def __str__(self) -> str:
        if not self.checked:
            return f"{self.engine} is not installed, so it checked nothing"
        same = f"{self.engine} gives the same ids for {self.checked - self.different:,}"
        cost = f", and {self.token_ratio:.3f} times the tokens" * bool(self.different)
        return f"{same} of {self.checked:,} texts{cost}"


def engines(model: Segmenter) -> Summary:
    """A row for each engine: whether it gives this tokenizer's ids, and if not, why."""
    elsewhere = "It has no vocabulary. Train another algorithm."
    has_files = isinstance(model, Backend) and not model.in_python
    if model.in_python:
        elsewhere = _ONLY_PYTHON
    elif has_files:
        is_json = isinstance(model, HuggingFaceBackend)
        elsewhere = "" if is_json else "It is a SentencePiece model. Load its tokenizer.json."
    reasons = dict.fromkeys(("tokenizers", "transformers"), elsewhere)
    _held = has_files and (as_bpe(model) or as_unigram(model))  # so that it is parsed once
    for form in FORMATS.values():
        try:
            found = form.obstacles(model) if has_files else [elsewhere]
        except InputError as error:
            found = [str(error)]
        reasons[form.ENGINE] = " ".join(found)
    rows = [(engine, not reason, reason or None) for engine, reason in reasons.items()]
    schema = {"engine": pl.String, "runs": pl.Boolean, "why_not": pl.String}
    return Summary(rows, schema, orient="row")


def export(
    backend: Backend,
    config: Config,
    name: str,
    path: Path,
    text: Source | None,
    allow_inexact: bool,
    overwrite: bool,
    weights: Callable[[Path], gguf.Weights] | None = None,
    inputs: Sequence[object] = (),
) -> Exported:
    """`weights` gives those of a model, once the ids are checked. It gets a folder to work in."""
    if not (form := FORMATS.get(path.suffix.lower())):
        raise InputError(f"{path}: the name must end in {', '.join(FORMATS)}.")
    if weights and form is not gguf:
        raise InputError(f"{path}: a model's name must end in .gguf.")
    if backend.in_python:
        raise InputError(f"{path}: {form.ENGINE} cannot run {name}. {_ONLY_PYTHON}")
    try:
        reasons = form.obstacles(backend)
    except InputError as error:
        raise InputError(f"{path}: {form.ENGINE} cannot run {name}. {error}") from None
    texts = [*AWKWARD, *(line for lines in starter_test_text().values() for line in lines)]
    if text is not None:
        texts += sample_evenly(as_corpus(text), _SAMPLE_BYTES).to_polars()["text"].to_list()
    condition, texts = gguf.condition(backend, texts) if form is gguf else ("", texts)
    kind = "model export" if weights else "export"  # a vocabulary is no model's successor
    with writing(path.parent, kind, overwrite, [text, *inputs]) as folder:
        form.write(draft := folder / path.name, backend, config, name)
        result = _compared(path, form.ENGINE, form.run(draft, backend, texts), backend, texts)
        if result.different and not reasons:
            tie = "The cause may be two encodings with the same score, which is very rare."
            tables = "The cause is not known: the engine's Unicode tables may differ from ours."
            reasons = [tie if as_character_unigram(backend) else tables]
        if reasons and allow_inexact is not True:
            raise InputError(
                f"{path}: not written, since the ids would not be exact: {result}. "
                f"{' '.join(reasons)} To accept the difference, pass allow_inexact=True "
                "(--allow-inexact)."
            )
        if weights:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                gguf.write(draft, backend, config, name, weights(Path(scratch)))
    if condition:
        notify(f"{path}: {condition}")
    if reasons:
        notify(f"{path}: the ids are not exact: {result}. {' '.join(reasons)}")
    elif not result.checked:
        notify(f"{path}: {result}. {_INSTALL[form.ENGINE]} to have it checked.")
    return result


def _compared(
    path: Path, engine: str, theirs: list[list[int]] | None, backend: Backend, texts: list[str]
) -> Exported:
    if theirs is None:
        return Exported(path, engine, 0, 0, None)
    ours = backend.encode(texts)
    different = len(texts) - sum(map(list.__eq__, ours, theirs))
    return Exported(
        path, engine, len(texts), different, sum(map(len, theirs)) / sum(map(len, ours))
    )
