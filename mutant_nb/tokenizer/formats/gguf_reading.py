"""Reading GGUF: a file's vocabulary, or all the rest of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any

from tokenizers import Regex, pre_tokenizers, processors

from mutant_nb.errors import InputError, require
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend, SentencePieceBackend
from mutant_nb.tokenizer.control import STOPS, Config, named_templates
from mutant_nb.tokenizer.formats import sentencepiece as spm
from mutant_nb.tokenizer.formats.gguf import (
    CONTROL,
    MARK,
    MEANT_SPLIT,
    NEVER,
    NO_TEXT,
    NORMAL,
    ROLE_KEYS,
    SCALE,
    SHORTEST_PATH,
    SPLITS,
    STOP_KEYS,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    Weights,
    check_rows,
)
from mutant_nb.tokenizer.formats.vocabularies import check_vocabulary
from mutant_nb.tokenizer.segmenter import Added, Backend

_PREFIX, _TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"
#: The keys that a writer makes anew.
_REWRITTEN = ("GGUF.", "general.architecture", "general.alignment", "tokenizer.", "mutant_nb.")


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require("export", "gguf")
    import gguf

    reader = None
    try:
        reader = gguf.GGUFReader(path)
        yield reader
    except InputError:
        raise
    except Exception as error:  # none of the libraries raises anything narrower
        if reader:
            fault = f"its vocabulary cannot be used ({error!r}). Load the model's tokenizer.json"
        else:
            fault = f"holds no whole GGUF vocabulary ({error!r}). Download it again"
        raise InputError(f"{path}: {fault}.") from None


def _entries(reader: Any, prefix: str) -> dict[str, Any]:
    fields = reader.fields.items()
    return {n.removeprefix(prefix): f.contents() for n, f in fields if n.startswith(prefix)}


def read_gguf(path: Path, pattern: str | None) -> tuple[Backend, Config]:
    with _opened(path) as reader:
        found = _entries(reader, _PREFIX)
        tokens, kind = found["tokens"], found["model"]
        kinds = found.get("token_type") or [NORMAL] * len(tokens)
        check_vocabulary(path, len(tokens))
        ids = {role: found.get(f"{key}_token_id") for role, key in ROLE_KEYS.items()}
        config = {f"{role}_token": tokens[n] for role, n in ids.items() if n is not None}
        if stops := [n for key in STOP_KEYS if (n := found.get(f"{key}_token_id")) is not None]:
            config[STOPS] = [tokens[n] for n in stops]
        if templates := _templates(reader):
            config["chat_template"] = named_templates(templates)
        if kind == "llama":
            return _sentencepiece(found, kinds, ids["unk"]), config
        if kind == SHORTEST_PATH and MARK in reader.fields:
            backend, end = _from_scores(tokens, found["scores"], kinds)
            learned = range(assemble.FIRST_PIECE, end)
            if kinds[0] == UNUSED:  # it only stood in for a role
                config = {key: text for key, text in config.items() if text != tokens[0]}
        elif kind == "gpt2":
            split = _entries(reader, MEANT_SPLIT).get("", found.get("pre", "default"))
            backend, learned = _byte_level(path, found, split, pattern), range(0)
            config = {key: text for key, text in config.items() if text != NO_TEXT}
        else:
            raise InputError(
                f"{path}: a vocabulary of the kind {kind!r}, where only 'gpt2', 'llama' and our "
                "own exports can be read. Load the model's own tokenizer.json."
            )
        added = [
            Added(tokens[index], index, {"special": kind != USER_DEFINED, "normalized": False})
            for index, kind in enumerate(kinds)
            if kind in (UNKNOWN, CONTROL, USER_DEFINED) and index not in learned
        ]
        put = {r: n for r, n in ids.items() if n is not None and found.get(f"add_{r}_token")}
        if put:
            before, after = ([tokens[put[r]]] if r in put else [] for r in ("bos", "eos"))
            backend.library.post_processor = processors.TemplateProcessing(
                [*before, "$A", *after], None, [(tokens[n], n) for n in set(put.values())]
            )
        return backend.with_added(added), config


def _templates(reader: Any) -> dict[str, str]:
    found = sorted(_entries(reader, _TEMPLATE).items())
    return {key[1:] or "default": text for key, text in found if key[:1] in ("", ".")}


def _sentencepiece(found: dict[str, Any], kinds: list[int], unknown: int | None) -> Backend:
    """The library takes one unknown token, where a file may call all its spare rows so."""
    unknown = kinds.index(UNKNOWN) if unknown is None else unknown
    kinds = [UNUSED if kind == UNKNOWN else kind for kind in kinds]
    kinds[unknown] = UNKNOWN
    pieces = zip(found["tokens"], found["scores"], kinds, strict=True)
    prefix = found.get("add_space_prefix", True)
    return SentencePieceBackend(spm.model_proto(pieces, "BPE", prefix, True, {}))


def _from_scores(
    tokens: list[str], scores: list[float], kinds: list[int]
) -> tuple[HuggingFaceBackend, int]:
    """The tokenizer with no added tokens, and the id after its last piece."""
    rows = zip(tokens[assemble.FIRST_PIECE :], scores[assemble.FIRST_PIECE :], strict=True)
    pieces = [
        (t, round(s / SCALE * assemble.UNITS) / assemble.UNITS) for t, s in rows if s != NEVER
    ]
    end = assemble.FIRST_PIECE + len(pieces)
    control = takewhile(lambda index: kinds[index] == CONTROL, range(end, len(tokens)))
    library = assemble.shortest_path_unigram(pieces, "none", [tokens[n] for n in control])
    return HuggingFaceBackend(library), end


def _byte_level(
    path: Path, found: dict[str, Any], split: str, pattern: str | None
) -> HuggingFaceBackend:
    if not pattern and split not in SPLITS:
        raise InputError(
            f"{path}: llama.cpp's split {split!r} is not known here. "
            "Pass its regex as pattern=, or load the model's own tokenizer.json."
        )
    regexes, whole = ((pattern,), False) if pattern else SPLITS[split]
    merges = [tuple(merge.split(" ")) for merge in found["merges"]]
    library = assemble.byte_bpe(found["tokens"], merges, None, ignore_merges=whole)
    steps = [pre_tokenizers.Split(Regex(regex), "isolated") for regex in regexes]
    library.pre_tokenizer = pre_tokenizers.Sequence([*steps, library.pre_tokenizer[0]])
    return HuggingFaceBackend(library)


def read_weights(path: Path, tokens: Sequence[str], any_vocabulary: bool = False) -> Weights:
    """A model's file, to be copied with these tokens. Its tensors stay on disk until then."""
    if not is_gguf(path):
        raise InputError(f"{path}: not a GGUF file. Check the path.")
    with _opened(path) as reader:
        tensors, found = {t.name: t for t in reader.tensors}, _entries(reader, _PREFIX)
        kept = {n: f for n, f in reader.fields.items() if not n.startswith(_REWRITTEN)}
        architecture = reader.fields["general.architecture"].contents()
        parts, templates = _entries(reader, "split.").get("count", 1), _templates(reader)
    if "token_embd.weight" not in tensors or parts > 1:
        raise InputError(
            f"{path}: holds no whole model. If it is one part of several, join them with "
            "llama-gguf-split --merge."
        )
    check_rows(str(path), len(tokens), rows := int(tensors["token_embd.weight"].shape[1]))
    # A control token or a spare row may have another name here.
    theirs = found.get("tokens", ())
    rows_of = zip_longest(theirs, found.get("token_type", ()), tokens[: len(theirs)])
    others = sum(own != ours and kind not in (CONTROL, UNUSED) for own, kind, ours in rows_of)
    if others and not any_vocabulary:
        raise InputError(
            f"{path}: {others:,} of its tokens are not the tokenizer's, so the model was trained "
            "with another. Move it to this one with mn.lm.replace_tokenizer. If the file's "
            "vocabulary is only a stand-in, pass allow_inexact=True (--allow-inexact)."
        )

    def add(writer: Any) -> None:
        for name, entry in kept.items():
            inner = entry.types[-1] if len(entry.types) > 1 else None
            if name != "general.name":
                writer.add_key_value(name, entry.contents(), entry.types[0], inner)
        for name, tensor in tensors.items():
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)

    ids = {k.removesuffix("_token_id"): n for k, n in found.items() if k.endswith("_token_id")}
    weights = Weights(architecture, rows, add)
    return weights if others else replace(weights, ids=ids, templates=templates)
