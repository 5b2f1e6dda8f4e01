"""Writing GGUF. llama.cpp ignores a tokenizer's regex, and picks one of its own by name."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from mutant_nb.errors import InputError, require
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.control import STOPS, Config, named_templates, roles_in
from mutant_nb.tokenizer.parsed import (
    BPE,
    PORTABLE_FIX,
    Unigram,
    as_bpe,
    as_character_unigram,
    exportable_bpe,
)
from mutant_nb.tokenizer.patterns import DEEPSEEK_CODER, DEEPSEEK_V3, PUBLISHED, normalized
from mutant_nb.tokenizer.segmenter import Backend

ENGINE = "llama.cpp"

MARK = "mutant_nb.format_version"
#: The split that a file stands for, where it asks llama.cpp for another.
MEANT_SPLIT = "mutant_nb.split"
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
#: llama.cpp's name for a shortest path with byte fallback. It takes scores down to -1,000, and
#: rounds them to four decimals. A token far below that is never matched in the text.
SHORTEST_PATH, SCALE, NEVER = "plamo2", 1000, -10_000.0
NO_TEXT = "ÿ"  # the byte 0xFF, which no text has, so it can stand in for a missing eos
ROLE_KEYS = {"bos": "bos", "eos": "eos", "pad": "padding", "unk": "unknown"}
#: A file has one eos, but llama.cpp also stops at the token under each of these keys.
STOP_KEYS = ("eot", "eom", "fim_pad", "fim_rep", "fim_sep")
#: llama.cpp's names, with their regexes and whether a pre-token in the vocabulary is taken whole.
SPLITS: dict[str, tuple[tuple[str, ...], bool]] = {
    "superbpe": ((PUBLISHED["superbpe"],), False),
    **dict.fromkeys(
        ("gpt-2", "phi-2", "roberta-bpe", "mpt", "olmo"), ((PUBLISHED["gpt2"],), False)
    ),
    **dict.fromkeys(
        ("smollm", "starcoder", "refact", "command-r"), ((r"\p{N}", PUBLISHED["gpt2"]), False)
    ),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), ((PUBLISHED["llama3"],), True)),
    "dbrx": ((PUBLISHED["llama3"],), False),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), ((PUBLISHED["qwen2"],), False)),
    "qwen35": ((PUBLISHED["qwen35"],), False),
    **dict.fromkeys(("llama4", "gpt-4o"), ((PUBLISHED["llama4"],), False)),
    "tekken": ((PUBLISHED["tekken"],), True),
    "deepseek-v3": (DEEPSEEK_V3, False),
    "deepseek-coder": (DEEPSEEK_CODER, False),
}
_ADDED = {None: NORMAL, True: CONTROL, False: USER_DEFINED}  # by whether it is special
#: Two characters that a split must keep together, but does not in some builds, such as 9222.
_FAULTS = {"llama4": "कि", "tekken": "कि", "deepseek-v3": " ~"}
_LIKE_TEKKEN = "tiny_aya"
_CUTS_A_RUN = 5000  # its time grows with the square of the tokens that it cuts out of a text
_SEPARATOR = "\ufdd0\ufdd1"  # noncharacters
_PROGRAM = "llama-tokenize"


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
            kinds=self.kinds + [CONTROL] * len(texts),
            scores=self.scores and self.scores + [NEVER] * len(texts),
        )


@dataclass(frozen=True)
class Weights:
    """All of a file but its vocabulary."""

    architecture: str = "llama"
    #: Of its embeddings. llama.cpp wants a token for each.
    rows: int = 0
    #: Gives a `GGUFWriter` the model's sizes and tensors.
    add: Callable[[Any], object] = lambda _: None
    #: The ids that the model's own file has under keys such as `eot`.
    ids: Mapping[str, int] = field(default_factory=dict)
    #: Its chat templates by name, which stay if the tokenizer has none.
    templates: Mapping[str, str] = field(default_factory=dict)
    #: Raises unless the finished file runs as it should.
    check: Callable[[Path], object] = lambda _: None


def _split_name(bpe: BPE) -> str | None:
    regexes = tuple(regex.replace("\r", r"\r").replace("\n", r"\n") for regex in bpe.regexes)
    alike = [name for name, (splits, _) in SPLITS.items() if splits == regexes]
    return min(alike, key=lambda name: SPLITS[name][1] != bpe.ignore_merges, default=None)


@cache
def _cuts_between(program: str, split: str, pair: str) -> bool:
    left, right = (
        assemble.to_symbols(pair[0].encode())[-1],
        assemble.to_symbols(pair[1].encode())[0],
    )
    tokens = [*assemble.to_symbols(bytes(range(256))), left + right]
    across = Vocabulary(tokens, [NORMAL] * len(tokens), [f"{left} {right}"], split)
    return 256 not in _encoded(program, across, [[pair]])[0]


def _is_faulty(split: str | None) -> bool:
    """Whether llama.cpp is installed, and this split of its build has a known fault."""
    program = shutil.which(_PROGRAM)
    return bool(program and split in _FAULTS and _cuts_between(program, split, _FAULTS[split]))


def vocabulary_of(backend: Backend) -> Vocabulary:
    if model := _shortest(backend):
        kinds = [_ADDED[model.added.get(index)] for index in range(len(model.tokens))]
        # llama.cpp takes the text of an unknown token for it, as it does a control token's.
        kinds[: assemble.FIRST_PIECE] = [UNKNOWN if 0 in model.added else UNUSED, *[BYTE] * 256]
        scores = [NEVER] * len(kinds)
        for index, piece in model.pieces.items():
            scores[index] = model.scores[index] * SCALE
            kinds[index] = USER_DEFINED if _is_cut_out(piece) else NORMAL
        return Vocabulary(model.tokens, kinds, scores=scores)
    bpe = exportable_bpe(backend)
    kinds = [_ADDED[bpe.added.get(index)] for index in range(len(bpe.tokens))]
    split = _split_name(bpe) or "superbpe"  # the one that cuts least
    split = _LIKE_TEKKEN if split == "tekken" and _is_faulty(split) else split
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
    split = _split_name(bpe)
    if _is_qwen(bpe):
        bpe = replace(bpe, settings=bpe.settings | {"normalizer": None})
    steps = bpe.other_steps + ["cuts text by a regex that llama.cpp does not have"] * (not split)
    if steps:
        return [f"It {' and '.join(steps)}. {PORTABLE_FIX} If you extend it, leave out join_marks."]
    if split == "llama4" and (_is_faulty(split) or not shutil.which(_PROGRAM)):
        return [
            "It needs the split llama4, which cuts words at their vowel signs in llama.cpp's build "
            f"9222. Put a later build's {_PROGRAM} on the PATH. {PORTABLE_FIX}"
        ]
    return []


def _is_qwen(bpe: BPE) -> bool:
    """Every GGUF file of these models does without their normaliser."""
    return bpe.normalizers == ["NFC"] and _split_name(bpe) in ("qwen2", "qwen35")


def condition(backend: Backend, texts: list[str]) -> tuple[str, list[str]]:
    """Where a published tokenizer must differ in llama.cpp, in words; and the other texts."""
    bpe, rows = as_bpe(backend), pl.Series(texts)
    split = _split_name(bpe) if bpe else None
    if bpe and _is_qwen(bpe):
        said = "llama.cpp does not normalise, so give it text in NFC, as the check did."
        return said, normalized(rows, "nfc").to_list()
    if split == "llama4" or not _is_faulty(split):
        return "", texts
    if split == "tekken":
        affected = r"[\p{L}\p{M}]'(?i:s|t|re|ve|m|ll|d)[\p{L}\p{M}]"
        said = (
            f"cuts words at their vowel signs. So the file asks for {_LIKE_TEKKEN}, which differs "
            "only after an apostrophe, as in O'Reilly"
        )
    else:
        affected, said = "~", "cuts otherwise around a tilde"
    return (
        f"In your build of llama.cpp, the split {split} {said}. The check left out such text. To "
        "have our ids there too, update llama.cpp and export again.",
        rows.filter(~rows.str.contains(affected)).to_list(),
    )


def check_rows(name: str, ids: int, rows: int) -> None:
    if ids > rows:
        raise InputError(
            f"{name}: the tokenizer has {ids:,} ids, but the model has rows for only {rows:,}. "
            f"Give the model its own tokenizer, or call resize_token_embeddings({ids}) on it in "
            "transformers and save it again."
        )


def write(
    path: Path, backend: Backend, config: Config, name: str, weights: Weights | None = None
) -> None:
    assert isinstance(backend, HuggingFaceBackend)
    vocabulary, weights = vocabulary_of(backend), weights or Weights()
    spare = range(len(vocabulary.tokens), weights.rows)
    vocabulary = vocabulary.with_control(list(map(assemble.gap_name, spare)))
    ids = _marked_ids(vocabulary, config, weights.ids)
    writer = _writer(path, vocabulary, name, weights.architecture, ids)
    empty = backend.library.encode("").ids
    writer.add_add_bos_token(starts := bool(empty) and empty[0] == ids.get("bos"))
    writer.add_add_eos_token(len(empty) > starts and empty[-1] == ids.get("eos"))
    if template := config.get("chat_template") or weights.templates:
        writer.add_chat_template(named_templates(template))
    weights.add(writer)
    _finish(writer)
    weights.check(path)


def _marked_ids(vocabulary: Vocabulary, config: Config, own: Mapping[str, int]) -> dict[str, int]:
    """The id under each of llama.cpp's keys."""
    ids = {token: index for index, token in enumerate(vocabulary.tokens)}
    roles = roles_in(config).items()
    ours = {ROLE_KEYS[role]: ids[t] for role, t in roles if role in ROLE_KEYS and t in ids}
    # With no eos it takes one that no text has, so that nothing else stops it.
    never = 0 if vocabulary.scores else ids.get(NO_TEXT)
    marked = ({} if never is None else {"eos": never}) | dict(own) | ours
    stops = [own.get("eos"), *map(ids.get, config.get(STOPS, ()))]
    taken = [None, *(marked.get(key) for key in ("eos", *STOP_KEYS))]
    stops = [index for index in dict.fromkeys(stops) if index not in taken]
    if len(stops) > len(free := [key for key in STOP_KEYS if key not in marked]):
        raise InputError(
            f"The model stops at more than the {len(STOP_KEYS) + 1} tokens that a GGUF file can "
            "name. Shorten eos_token_id in its generation_config.json."
        )
    marked |= {key: index for key, index in zip(free, stops, strict=False) if index is not None}
    # Unless it is told, llama.cpp takes an ordinary token for both.
    return ({"bos": marked["eos"]} if "eos" in marked else {}) | marked


def _writer(
    path: Path, vocabulary: Vocabulary, name: str, architecture: str, ids: Mapping[str, int]
) -> Any:
    require("export", "gguf")
    import gguf

    writer = gguf.GGUFWriter(path, architecture)
    writer.add_uint32(MARK, 1)
    writer.add_name(name)
    if vocabulary.scores:
        writer.add_tokenizer_model(SHORTEST_PATH)
        writer.add_token_scores(vocabulary.scores)
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(vocabulary.split)
        writer.add_token_merges(vocabulary.merges)
    if vocabulary.split == _LIKE_TEKKEN:
        writer.add_string(MEANT_SPLIT, "tekken")
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types(vocabulary.kinds)
    for key in sorted(ids):
        writer.add_uint32(f"tokenizer.ggml.{key}_token_id", ids[key])
    return writer


def _finish(writer: Any) -> None:
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def run(path: Path, backend: Backend, texts: list[str]) -> list[list[int]] | None:
    if not (program := shutil.which(_PROGRAM)):
        return None
    vocabulary = vocabulary_of(backend)
    # The special tokens get other names, since their text is ordinary text here.
    plain = [
        f"{_SEPARATOR}{index}" if kind in (CONTROL, UNKNOWN) else token
        for index, (token, kind) in enumerate(zip(vocabulary.tokens, vocabulary.kinds, strict=True))
    ]
    kinds = [NORMAL if kind in (CONTROL, UNKNOWN) else kind for kind in vocabulary.kinds]
    is_cut = np.array(kinds) == USER_DEFINED
    cuts = np.cumsum([1 + is_cut[row].sum() for row in backend.encode(texts)])
    starts = np.flatnonzero(np.diff(cuts // _CUTS_A_RUN, prepend=-1))
    groups = [texts[start:end] for start, end in pairwise([*starts, len(texts)])]
    return _encoded(program, replace(vocabulary, tokens=plain, kinds=kinds), groups)


def _encoded(program: str, vocabulary: Vocabulary, groups: list[list[str]]) -> list[list[int]]:
    """llama.cpp takes one text a run, so the vocabulary gets a token to separate a group's."""
    size, rows = len(vocabulary.tokens), list[list[int]]()
    with tempfile.TemporaryDirectory(prefix="mutant-nb-") as folder:
        copy, source = Path(folder, "check.gguf"), Path(folder, "check.txt")
        separated = vocabulary.with_control([_SEPARATOR])
        writer = _writer(copy, separated, "check", "llama", {"bos": size, "eos": size})
        writer.add_add_eos_token(False)
        _finish(writer)
        flags = ["-m", copy, "-f", source, "--ids", "--no-bos", "--no-escape", "--log-disable"]
        for texts in groups:
            source.write_bytes(_SEPARATOR.join(texts).encode())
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
