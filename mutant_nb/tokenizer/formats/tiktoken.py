"""A rank file for tiktoken, with its pattern and control tokens in a JSON file beside it."""

import base64
import importlib.util
import json
from pathlib import Path

from mutant_nb.errors import InputError, check_format, plural
from mutant_nb.runtime.files import digest, to_json
from mutant_nb.tokenizer.assemble import from_symbols, to_symbols
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.control import Config
from mutant_nb.tokenizer.formats.config import from_transformers
from mutant_nb.tokenizer.parsed import BPE, PORTABLE_FIX, exportable_bpe
from mutant_nb.tokenizer.save import json_table
from mutant_nb.tokenizer.segmenter import Added, Backend

ENGINE = "tiktoken"
FORMAT_VERSION = 1


def companion(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _ranks(bpe: BPE) -> dict[bytes, int]:
    spelled = ((from_symbols(token), token, index) for index, token in enumerate(bpe.tokens))
    return {b: n for b, token, n in spelled if b and n not in bpe.added and to_symbols(b) == token}


def obstacles(backend: Backend) -> list[str]:
    bpe = exportable_bpe(backend)
    assert isinstance(backend, HuggingFaceBackend)
    ranks, found = _ranks(bpe), bpe.other_steps
    if len(bpe.regexes) > 1:
        found.append("cuts text in several steps, where tiktoken has one regex")
    if not all(bpe.added.values()):
        found.append("has added tokens that are not special")
    if missing := sum(bytes([byte]) not in ranks for byte in range(256)):
        found.append(f"lacks {plural(missing, 'byte')}")
    # tiktoken joins any neighbours that spell a token, lowest id first. That is the same as
    # following the merges if they come in order of id and build every token from its bytes.
    ranked = {bpe.tokens[index]: index for index in ranks.values()}
    made = [ranked.get(left + right, 0) for left, right in bpe.merges]
    tokenize = backend.library.model.tokenize
    if made != sorted(made) or any(len(tokenize(token)) > 1 for token in ranked):
        found.append("has merges that cannot be told from the ranks alone")
    only_added = len(found) == 1 and not all(bpe.added.values())
    fix = "If you extend it, pass join_marks=False." if only_added else PORTABLE_FIX
    return [f"It {' and '.join(found)}. {fix}"] if found else []


def write(path: Path, backend: Backend, config: Config, name: str) -> None:
    bpe = exportable_bpe(backend)
    lines = b"".join(b"%s %d\n" % (base64.b64encode(t), n) for t, n in _ranks(bpe).items())
    stored = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "pat_str": bpe.regexes[-1] if bpe.regexes else r"[\s\S]+",
        "special_tokens": {bpe.tokens[index]: index for index in sorted(bpe.added)},
        "config": config,
        "ranks_hash": digest(lines),
    }
    path.write_bytes(lines)
    companion(path).write_bytes(to_json(stored).encode())


def run(path: Path, backend: Backend, texts: list[str]) -> list[list[int]] | None:
    if not importlib.util.find_spec("tiktoken"):
        return None
    import tiktoken

    stored = json.loads(companion(path).read_bytes())
    # Its own loader would keep a copy in a cache, under the file's path.
    lines = map(bytes.split, path.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    try:
        encoding = tiktoken.Encoding(
            "check",
            pat_str=stored["pat_str"],
            mergeable_ranks=ranks,
            special_tokens=stored["special_tokens"],
        )
    except ValueError as error:
        raise InputError(f"tiktoken cannot run this regex ({error}). {PORTABLE_FIX}") from None
    # It panics at a byte that has no rank.
    known = {token[0] for token in ranks if len(token) == 1}
    return [encoding.encode_ordinary(t) if known.issuperset(t.encode()) else [-1] for t in texts]


def read_companion(ranks: Path) -> tuple[str, Config, list[Added]] | None:
    """The pattern, config and control tokens that were exported with a rank file."""
    if not (stored := json_table(path := companion(ranks))).get("ranks_hash"):
        return None
    check_format(path, stored.get("format_version"), FORMAT_VERSION)
    try:
        listed = {"additional_special_tokens": list(stored["special_tokens"])}
        return str(stored["pat_str"]), *from_transformers(
            stored["config"] | listed, stored["special_tokens"]
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged ({error!r}). Export it again.") from None
