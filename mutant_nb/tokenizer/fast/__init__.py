"""Encoding in bulk by our compiled scanner and encoders, for the tokenizers that they can run."""

import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.corpus.corpus import utf8
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest
from mutant_nb.tokenizer.assemble import BYTE_PIECES, from_symbols, steps_of, to_symbols
from mutant_nb.tokenizer.fast import merging as bpe
from mutant_nb.tokenizer.fast import viterbi
from mutant_nb.tokenizer.fast.scanner import Scanner, scanner_for
from mutant_nb.tokenizer.patterns import PRETOKENIZERS, normalized
from mutant_nb.tokenizer.segmenter import Encoded


@dataclass(frozen=True)
class FastEncoder:
    form: str
    #: Each cuts the parts that the one before left. True if a match stands alone.
    splits: list[tuple[Scanner, bool]]
    model: bpe.Encoder | viterbi.Encoder
    #: A document that holds one of these is left to the library, whose rules for them are many.
    added: pl.Series

    def encode(self, texts: pl.Series, own: Callable[[pl.Series], Encoded]) -> Encoded:
        """`own` is the library's way."""
        plain = normalized(texts, self.form)
        holds = pl.all().str.contains_any(pl.lit(self.added).implode())
        sides = {"plain": plain} | ({} if plain is texts else {"given": texts})
        left = pl.DataFrame(sides).select(pl.any_horizontal(holds)).to_series()
        data, documents = utf8(plain.filter(~left))
        ends = documents
        for scanner, isolated in self.splits:
            if (found := scanner.scan(data, ends, isolated)) is None:
                return own(texts)
            ends = found
        ids, placed = self.model.encode(data, ends)
        bounds = np.append(0, placed)[np.searchsorted(ends, documents, "right")]
        lengths = np.zeros(len(texts), np.int64)
        lengths[~left.to_numpy()] = np.diff(bounds, prepend=0)
        if left.any():
            others, counts = own(texts.filter(left))
            ids = np.insert(ids, np.repeat(np.cumsum(lengths)[left.to_numpy()], counts), others)
            lengths[left.to_numpy()] = counts
        return ids, lengths


def fast_encoder(library: tokenizers.Tokenizer, stored: bytes) -> FastEncoder | None:
    """For a byte-level BPE, or a Unigram model with byte fallback, under plain steps."""
    forms = [s["type"].lower() for s in steps_of(library.normalizer) if s["type"] != "Sequence"]
    steps = [step for step in steps_of(library.pre_tokenizer) if step["type"] != "Sequence"]
    kind: Any = viterbi if isinstance(library.model, tokenizers.models.Unigram) else bpe
    if kind is bpe:
        last = steps.pop() if steps else {}
        if last.get("type") != "ByteLevel" or last["add_prefix_space"]:
            return None
        rule = {"pattern": {"Regex": PRETOKENIZERS["gpt2"].pattern}, "behavior": "Isolated"}
        steps += [rule] * last["use_regex"]
    splits = []
    for step in steps:
        pattern, behavior = step.get("pattern", {}).get("Regex"), step.get("behavior")
        scanner = pattern and not step.get("invert") and scanner_for(pattern)
        if not scanner or behavior not in ("Isolated", "MergedWithPrevious"):
            return None
        splits.append((scanner, behavior == "Isolated"))
    if forms not in ([], ["nfc"], ["nfd"], ["nfkc"]):
        return None
    key = digest("encoder", cache.code_hash("tokenizer"), stored)
    if not (files := cache.once(key, lambda: _stored_tables(library))):
        return None
    tables = kind.Tables(*(np.load(io.BytesIO(files[name])) for name in kind.Tables._fields))
    form, added = [*forms, "none"][0], pl.Series(json.loads(files["added"]), dtype=pl.String)
    added = pl.concat([added, normalized(added, form)]).unique()
    return FastEncoder(form, splits, kind.Encoder(tables), added)


def _stored_tables(library: tokenizers.Tokenizer) -> dict[str, bytes]:
    """Nothing, if the model is of another kind."""
    model, added = json.loads(library.model.__getstate__()), library.get_added_tokens_decoder()
    texts, tables = [token.content for token in added.values()], None
    if model["type"] == "Unigram" and model["byte_fallback"] and model["unk_id"] is not None:
        pieces, scores = zip(*model["vocab"], strict=True)
        texts.append(pieces[model["unk_id"]])
        if None not in (byte_ids := list(map(library.model.token_to_id, BYTE_PIECES))):
            tables = viterbi.build(pieces, scores, byte_ids)._asdict()
    elif model["type"] == "BPE" and _is_plain(model):
        ids, special = model["vocab"], {t.content for t in added.values() if t.special}
        # A special token outside the model, as Llama's thousands are, changes no id of any text.
        texts = [text for text in texts if text not in special or text in ids]
        # What is not in the symbols of bytes cannot be spelled by any text.
        names = list(filter(re.compile("[!-~¡-¬®-Ń]+").fullmatch, ids))
        tokens = [b""] * (max(ids.values()) + 1)
        for name in names:
            tokens[ids[name]] = from_symbols(name)
        merges = np.array([(ids[u], ids[v], ids[u + v]) for u, v in model["merges"]], np.int64)
        whole = [ids[name] for name in names if name not in special] * model["ignore_merges"]
        tables = bpe.build(tokens, merges.reshape(-1, 3), whole)._asdict()
    files = {"added": json.dumps(texts).encode()} if tables else {}
    for name, array in (tables or {}).items():
        np.save(buffer := io.BytesIO(), array)
        files[name] = buffer.getvalue()
    return files


def _is_plain(model: dict[str, Any]) -> bool:
    ids, marked = model["vocab"], model["continuing_subword_prefix"] or model["end_of_word_suffix"]
    has_bytes = ids.keys() >= set(to_symbols(bytes(range(256))))
    return not marked and has_bytes and len(set(ids.values())) == len(ids)
