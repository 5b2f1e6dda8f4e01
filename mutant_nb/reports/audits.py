"""Each tokenizer's audit, as the small tables that its page shows."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.datasets import Data, training_folders
from mutant_nb.corpus.read import ReadOptions
from mutant_nb.corpus.read.sources import read_sources
from mutant_nb.errors import TokenizerError
from mutant_nb.metrics.audit import audit
from mutant_nb.runtime.cache import code_hash, once
from mutant_nb.runtime.files import digest, to_json
from mutant_nb.tokenizer.tokenizer import Tokenizer

_SAMPLE_BYTES = 20_000_000  # of the training text, to see which sources use a token
_EXAMPLES = 8


def audits(tokenizers: Sequence[Tokenizer], data: Data, options: ReadOptions) -> dict[str, Any]:
    languages = sorted({code for test in data.tests for code in test.languages})
    sources = cache(partial(_sources, data, options))
    text = data.train and [data.train.fingerprint, *map(sorted, data.train._files.values())]
    shared = [code_hash("metrics", "reports"), languages, text]

    def tables(tokenizer: Tokenizer) -> Any:
        key = digest("audit", tokenizer.fingerprint, shared)
        return json.loads(once(key, partial(_tables, tokenizer, languages, sources))["tables"])

    return {tokenizer.name: tables(tokenizer) for tokenizer in tokenizers if tokenizer.vocab_size}


def _sources(data: Data, options: ReadOptions) -> dict[str, Corpus] | None:
    """None unless some language has several."""
    if not data.train or not data.folders:
        return None
    one_in = 1 + data.train.size // _SAMPLE_BYTES
    found = read_sources(training_folders(data.folders), options, data.train.languages, one_in)
    kept = {name: set(text.languages) & set(data.train.languages) for name, text in found.items()}
    found = {name: found[name].select(codes) for name, codes in kept.items() if codes}
    counts = Counter(code for corpus in found.values() for code in corpus.languages)
    return found if max(counts.values(), default=0) > 1 else None


def _tables(
    tokenizer: Tokenizer, languages: list[str], sources: Callable[[], dict[str, Corpus] | None]
) -> dict[str, bytes]:
    try:
        found = audit(tokenizer, languages=languages, sources=sources())
    except TokenizerError:  # it cannot encode some of the training text
        found = audit(tokenizer, languages=languages)
    examples = {}
    for kind in found.summary["kind"]:
        tokens = found.tokens.filter(kind)["token"].str.replace_many({" ": "␣", "\n": "↵"})
        spread = tokens.gather_every(max(1, len(tokens) // _EXAMPLES)).head(_EXAMPLES)
        examples[kind.replace("_", " ")] = "  ".join(spread.str.head(30))
    tables = {name: getattr(found, name) for name in ("summary", "digits", "spellings", "letters")}
    tables["examples"] = pl.DataFrame({"kind": list(examples), "examples": list(examples.values())})
    return {"tables": to_json({n: t.to_dict(as_series=False) for n, t in tables.items()}).encode()}
