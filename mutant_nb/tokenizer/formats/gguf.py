"""GGUF vocabularies. llama.cpp ignores a tokenizer's regex, and picks one of its own by name."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Regex, pre_tokenizers, processors

from mutant_nb.errors import InputError, require
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend, SentencePieceBackend
from mutant_nb.tokenizer.control import Config, roles_in
from mutant_nb.tokenizer.formats import sentencepiece as spm
from mutant_nb.tokenizer.formats.vocabularies import check_vocabulary
from mutant_nb.tokenizer.parsed import (
    BPE,
    PORTABLE_FIX,
    Unigram,
    as_character_unigram,
    exportable_bpe,
)
from mutant_nb.tokenizer.patterns import PUBLISHED
from mutant_nb.tokenizer.segmenter import Added, Backend

ENGINE = "llama.cpp"

_MARK = "mutant_nb.format_version"
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_ADDED = {None: _NORMAL, True: _CONTROL, False: _USER_DEFINED}  # by whether it is special
#: llama.cpp's name for a shortest path with byte fallback. It takes scores down to -1,000, and
#: rounds them to four decimals. A token far below that is never matched in the text.
_SHORTEST_PATH, _SCALE, _NEVER = "plamo2", 1000, -10_000.0
_NO_TEXT = "ÿ"  # the byte 0xFF, which no text has, so it can stand in for a missing eos
_IDS = {"bos": "bos", "eos": "eos", "pad": "padding", "unk": "unknown"}
#: llama.cpp's names, with their regexes and whether a pre-token in the vocabulary is taken whole.
_SPLITS = {
    "superbpe": ((PUBLISHED["superbpe"],), False),
    **dict.fromkeys(
        ("gpt-2", "phi-2", "roberta-bpe", "mpt", "olmo"), ((PUBLISHED["gpt2"],), False)
    ),
    **dict.fromkeys(("smollm", "starcoder", "refact"), ((r"\p{N}", PUBLISHED["gpt2"]), False)),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), ((PUBLISHED["llama3"],), True)),
    "dbrx": ((PUBLISHED["llama3"],), False),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), ((PUBLISHED["qwen2"],), False)),
    **dict.fromkeys(("llama4", "gpt-4o"), ((PUBLISHED["llama4"],), False)),
}
_TEXTS_A_RUN = 5000  # its time grows with the square of the special tokens in a text
_SEPARATOR = "\ufdd0\ufdd1"  # noncharacters


def _split_name(bpe: BPE) -> str | None:
    alike = [name for name, (splits, _) in _SPLITS.items() if splits == bpe.regexes]
    return min(alike, key=lambda name: _SPLITS[name][1] != bpe.ignore_merges, default=None)


@dataclass(frozen=True)
class Vocabulary:
    """What a file says of the tokens, by id. It has merges and a split, or else scores."""

    tokens: list[str]
    kinds: list[int]
    merges: list[str] = field(default_factory=list)
    split: str = ""
    scores: list[float] = field(default_factory=list)

    def with_control(self, texts: list[str]) -> Self:
        return replace(
            self,
            tokens=self.tokens + texts,
            kinds=self.kinds + [_CONTROL] * len(texts),
            scores=self.scores and self.scores + [_NEVER] * len(texts),
        )


def vocabulary_of(backend: Backend) -> Vocabulary:
    if model := _shortest(backend):
        kinds = [_ADDED[model.added.get(index)] for index in range(len(model.tokens))]
        # llama.cpp takes the text of an unknown token for it, as it does a control token's.
        kinds[: assemble.FIRST_PIECE] = [_UNKNOWN if 0 in model.added else _UNUSED, *[_BYTE] * 256]
        scores = [_NEVER] * len(kinds)
        for index, piece in model.pieces.items():
            scores[index] = model.scores[index] * _SCALE
            kinds[index] = _USER_DEFINED if _is_cut_out(piece) else _NORMAL
        return Vocabulary(model.tokens, kinds, scores=scores)
    bpe = exportable_bpe(backend)
    kinds = [_ADDED[bpe.added.get(index)] for index in range(len(bpe.tokens))]
    split = _split_name(bpe) or "superbpe"  # the one that cuts least
    return Vocabulary(bpe.tokens, kinds, list(map(" ".join, bpe.merges)), split)


def _is_cut_out(piece: str) -> bool:
    """llama.cpp has no regex for a shortest path, but it cuts out user-defined tokens first."""
    return piece == assemble.BYTE_ORDER_MARK or assemble.is_block(piece)


def _shortest(backend: Backend) -> Unigram | None:
    model = as_character_unigram(backend)
    if model and not model.is_shortest_path:
        raise InputError(
            "It is a Unigram model of a kind that llama.cpp lacks. Train 'fewest_tokens' or "
            "'mutant_plus', from no older recipe."
        )
    return model


def obstacles(backend: Backend) -> list[str]:
    if model := _shortest(backend):
        if model.normalizers:
            return ["It has a normaliser that llama.cpp lacks. Train it with normalizer='none'."]
        drops = assemble.BYTE_ORDER_MARK not in model.tokens
        return ["It has no token for U+FEFF, which llama.cpp then drops. Raise vocab_size."] * drops
    bpe = exportable_bpe(backend)
    found = {
        None: ["cuts text by a regex that llama.cpp does not have"],
        "llama4": ["needs llama.cpp's llama4 split, which only approximates that regex"],
    }.get(_split_name(bpe), [])
    return [f"It {' and '.join(all_)}. {PORTABLE_FIX}"] if (all_ := bpe.other_steps + found) else []


def write(path: Path, backend: Backend, config: Config, name: str) -> None:
    write_gguf(path, vocabulary_of(backend), backend, config, name)


def write_gguf(
    path: Path,
    vocabulary: Vocabulary,
    backend: Backend,
    config: Config,
    name: str,
    architecture: str = "llama",
    add_weights: Callable[[Any], object] = lambda _: None,
) -> None:
    require("export", "gguf")
    import gguf

    assert isinstance(backend, HuggingFaceBackend)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_uint32(_MARK, 1)
    writer.add_name(name)
    ids = {token: index for index, token in enumerate(vocabulary.tokens)}
    roles = {role: ids[text] for role, text in roles_in(config).items() if text in ids}
    if vocabulary.scores:
        writer.add_tokenizer_model(_SHORTEST_PATH)
        writer.add_token_scores(vocabulary.scores)
        roles = {"eos": 0} | roles  # `<unk>`, which no text has, so that nothing else stops it
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(vocabulary.split)
        writer.add_token_merges(vocabulary.merges)
        roles = ({"eos": ids[_NO_TEXT]} if _NO_TEXT in ids else {}) | roles
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types(vocabulary.kinds)
    # Unless it is told, llama.cpp takes an ordinary token for both.
    roles = ({"bos": roles["eos"]} if "eos" in roles else {}) | roles
    for role in sorted(roles.keys() & _IDS):
        writer.add_uint32(f"tokenizer.ggml.{_IDS[role]}_token_id", roles[role])
    empty = backend.library.encode("").ids
    writer.add_add_bos_token(starts := bool(empty) and empty[0] == roles.get("bos"))
    writer.add_add_eos_token(len(empty) > starts and empty[-1] == roles.get("eos"))
    if template := config.get("chat_template"):
        writer.add_chat_template(template)
    add_weights(writer)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def run(path: Path, backend: Backend, texts: list[str]) -> list[list[int]] | None:
    """llama.cpp takes one text a run, so a copy of the file gets a token to separate them."""
    if not (program := shutil.which("llama-tokenize")):
        return None
    vocabulary = vocabulary_of(backend)
    # The special tokens get other names, since their text is ordinary text here.
    plain = [
        f"{_SEPARATOR}{index}" if kind in (_CONTROL, _UNKNOWN) else token
        for index, (token, kind) in enumerate(zip(vocabulary.tokens, vocabulary.kinds, strict=True))
    ]
    kinds = [_NORMAL if kind in (_CONTROL, _UNKNOWN) else kind for kind in vocabulary.kinds]
    size, renamed = len(plain), replace(vocabulary, tokens=plain, kinds=kinds)
    rows: list[list[int]] = []
    with tempfile.TemporaryDirectory(prefix="mutant-nb-") as folder:
        copy, source = Path(folder, "check.gguf"), Path(folder, "check.txt")
        write_gguf(copy, renamed.with_control([_SEPARATOR]), backend, {}, "check")
        flags = ["-m", copy, "-f", source, "--ids", "--no-bos", "--no-escape", "--log-disable"]
        for start in range(0, len(texts), _TEXTS_A_RUN):
            source.write_bytes(_SEPARATOR.join(texts[start : start + _TEXTS_A_RUN]).encode())
            done = subprocess.run([program, *map(str, flags)], capture_output=True, check=False)
            if done.returncode or not (found := re.search(rb"\[[\d, ]*\]\s*$", done.stdout)):
                said = done.stderr.decode(errors="replace").strip()[-300:]
                raise InputError(
                    f"{program} stopped with status {done.returncode} ({said}). "
                    "Update llama.cpp, or check with other text."
                )
            ids = np.array([size, *json.loads(found[0])])
            rows += [row[1:].tolist() for row in np.split(ids, np.flatnonzero(ids == size)[1:])]
    return rows


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(512)


def is_gguf(path: Path) -> bool:
    return _head(path)[:4] == b"GGUF"


def read_gguf(path: Path, pattern: str | None) -> tuple[Backend, Config]:
    require("export", "gguf")
    import gguf

    try:
        fields = gguf.GGUFReader(path).fields.items()
        found = {
            n.rpartition(".")[2]: f.contents() for n, f in fields if n.startswith("tokenizer.")
        }
        tokens, kind = found["tokens"], found["model"]
        kinds = found.get("token_type") or [_NORMAL] * len(tokens)
        check_vocabulary(path, len(tokens))
        ids = {role: found.get(f"{key}_token_id") for role, key in _IDS.items()}
        config = {f"{role}_token": tokens[n] for role, n in ids.items() if n is not None}
        if "chat_template" in found:
            config["chat_template"] = found["chat_template"]
        if kind == "llama":
            pieces = zip(tokens, found["scores"], kinds, strict=True)
            prefix = found.get("add_space_prefix", True)
            return SentencePieceBackend(spm.model_proto(pieces, "BPE", prefix, True, {})), config
        if kind == _SHORTEST_PATH and _MARK.encode() in _head(path):
            backend, end = _from_scores(tokens, found["scores"], kinds)
            learned = range(assemble.FIRST_PIECE, end)
            if kinds[0] == _UNUSED:  # it only stood in for a role
                config = {key: text for key, text in config.items() if text != tokens[0]}
        elif kind == "gpt2":
            backend, learned = _byte_level(path, found, pattern), range(0)
            config = {key: text for key, text in config.items() if text != _NO_TEXT}
        else:
            raise InputError(
                f"{path}: a vocabulary of the kind {kind!r}, where only 'gpt2', 'llama' and our "
                "own exports can be read. Load the model's own tokenizer.json."
            )
        added = [
            Added(tokens[index], index, {"special": kind != _USER_DEFINED, "normalized": False})
            for index, kind in enumerate(kinds)
            if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) and index not in learned
        ]
        put = {r: n for r, n in ids.items() if n is not None and found.get(f"add_{r}_token")}
        if put:
            before, after = ([tokens[put[r]]] if r in put else [] for r in ("bos", "eos"))
            backend.library.post_processor = processors.TemplateProcessing(
                [*before, "$A", *after], None, [(tokens[n], n) for n in set(put.values())]
            )
        return backend.with_added(added), config
    except InputError:
        raise
    except Exception as error:  # neither library raises anything narrower
        raise InputError(
            f"{path}: holds no whole GGUF vocabulary ({error!r}). Download it again."
        ) from None


def _from_scores(
    tokens: list[str], scores: list[float], kinds: list[int]
) -> tuple[HuggingFaceBackend, int]:
    """The tokenizer with no added tokens, and the id after its last piece."""
    rows = zip(tokens[assemble.FIRST_PIECE :], scores[assemble.FIRST_PIECE :], strict=True)
    pieces = [
        (t, round(s / _SCALE * assemble.UNITS) / assemble.UNITS) for t, s in rows if s != _NEVER
    ]
    end = assemble.FIRST_PIECE + len(pieces)
    control = takewhile(lambda index: kinds[index] == _CONTROL, range(end, len(tokens)))
    library = assemble.shortest_path_unigram(pieces, "none", [tokens[n] for n in control])
    return HuggingFaceBackend(library), end


def _byte_level(path: Path, found: dict[str, Any], pattern: str | None) -> HuggingFaceBackend:
    if not pattern and found.get("pre") not in _SPLITS:
        raise InputError(
            f"{path}: llama.cpp's split {found.get('pre', 'default')!r} is not known here. "
            "Pass its regex as pattern=, or load the model's own tokenizer.json."
        )
    splits, whole = ((pattern,), False) if pattern else _SPLITS[found["pre"]]
    merges = [tuple(merge.split(" ")) for merge in found["merges"]]
    library = assemble.byte_bpe(found["tokens"], merges, None, ignore_merges=whole)
    steps = [pre_tokenizers.Split(Regex(split), "isolated") for split in splits]
    library.pre_tokenizer = pre_tokenizers.Sequence([*steps, library.pre_tokenizer[0]])
    return HuggingFaceBackend(library)
