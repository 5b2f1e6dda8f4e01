"""`load`: one door for everyone's tokenizers."""

import difflib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import tokenizers

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.formats import kind_of
from mutant_nb.corpus.paths import reads_as_text
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import InputError, UnavailableError, notify, suggestion
from mutant_nb.runtime.callbacks import IN_FILE, from_file, function_name, origin_of
from mutant_nb.runtime.calls import public, survives_fork
from mutant_nb.tokenizer import baselines, control
from mutant_nb.tokenizer.assemble import MAX_GAP
from mutant_nb.tokenizer.backends import HuggingFaceBackend, SentencePieceBackend
from mutant_nb.tokenizer.baselines import hub_file
from mutant_nb.tokenizer.export import AWKWARD
from mutant_nb.tokenizer.formats import tiktoken
from mutant_nb.tokenizer.formats.config import (
    MERGES,
    NETWORK,
    VOCABULARY,
    WORDPIECES,
    from_transformers,
    read_config,
    read_file,
    with_inputs,
)
from mutant_nb.tokenizer.formats.gguf_reading import is_gguf, read_gguf
from mutant_nb.tokenizer.formats.vocabularies import (
    NoTokenizerError,
    from_encoding,
    from_pair,
    from_wordpieces,
    is_rank_file,
    parse_model,
)
from mutant_nb.tokenizer.patterns import published
from mutant_nb.tokenizer.python import FunctionSegmenter, TransformersBackend
from mutant_nb.tokenizer.save import is_folder_file, json_table, open_folder
from mutant_nb.tokenizer.segmenter import Added, Backend, Segmenter
from mutant_nb.tokenizer.tokenizer import Tokenizer

_NO_REVISION = "revision is for a model on the hub. Give its id, or no revision."
_NOT_TEXT = (
    "This looks like text, and a tokenizer goes here, as in "
    'evaluate("llama4", {"hi": [text]}). To make one from text, use train.'
)
_TEXT_FILES = (".txt", ".jsonl", ".csv", ".tsv", ".parquet")
_LONGEST_VALUE = 40  # characters of a setting, with its value, that a name can show


@public
@survives_fork
def load(
    source: object,
    *,
    name: str | None = None,
    pattern: str | None = None,
    revision: str | None = None,
) -> Tokenizer:
    """Open a tokenizer of ours or of anyone else's. No code in a tokenizer's files is run.

    Args:
        source: The name of a baseline, such as "mutant-indic-plus", "llama4" or "gpt2"; else a file
            or folder; else a hub id. Where a name is both a baseline and a path, write
            "baseline:gpt2" or "./gpt2". It may also be an object of `tokenizers`, `transformers`,
            `sentencepiece` or `tiktoken`, which is copied. Or it is a function that cuts a text
            into a list of `str` or `bytes` pieces; "mine.py:cut" runs that file to get one.
        name: Its name in results.
        pattern: How to cut text, for a file that does not say, such as a rank file other than
            Llama's. It is a regex, or a name such as "cl100k_base".
        revision: The branch, tag or commit of a model on the hub.

    Returns:
        A `Tokenizer`.

    Example:
        >>> mn.load("mutant-indic-plus")
        <Tokenizer 'mutant-indic-plus': 200,000 tokens>
    """
    for setting, value in {"pattern": pattern, "revision": revision}.items():
        if not isinstance(value, str | None):
            raise InputError(f"{setting} must be text; got {value!r}.")
    pattern = pattern and published(pattern)
    if baseline := _baseline_name(source):
        return _from_baseline(baseline, name or baseline, pattern, revision)
    if revision is not None:
        if not isinstance(source, str) or not _could_be_hub_id(Path(source), source):
            raise InputError(_NO_REVISION)
        return _from_hub(hub_file(source, revision), name or source, pattern)
    if isinstance(source, Tokenizer):
        return (
            source
            if name is None
            else Tokenizer(source.segmenter, name, source.recipe, source.config)
        )
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, name)
    if code := IN_FILE.fullmatch(os.fspath(source)):
        found = from_file(Path(code["file"]).expanduser(), code["name"])
        return load(found, name=name or code["name"])
    text, path = os.fspath(source), Path(os.path.expanduser(source))  # noqa: PTH111 - never raises
    if text and os.path.exists(path):  # noqa: PTH110 - Path.exists raises on an overlong name
        try:
            return _from_path(path, name, pattern)
        except NoTokenizerError:
            if not _holds_text(path):
                raise
            raise InputError(f"{path}: not a tokenizer. {_NOT_TEXT}") from None
    problem, kind = _NOT_TEXT if reads_as_text(text) else "Check the path.", InputError
    if isinstance(source, str) and _could_be_hub_id(path, text):
        try:
            fetched = hub_file(text, None)
        except InputError as error:
            problem, kind = f"Check the path. If it is a hub id: {error}", type(error)
        else:
            return _from_hub(fetched, name or text, pattern)
    if nearest := difflib.get_close_matches(text.lower(), baselines.BASELINES, n=1):
        problem = f"Did you mean {nearest[0]!r}?"
    raise kind(f"Cannot load {text[:200]!r}: no such baseline, file or folder. {problem}")


def _holds_text(path: Path) -> bool:
    entries = islice(path.rglob("[!.]*"), 100) if path.is_dir() else [path]
    files = [entry for entry in entries if entry.is_file()]
    return bool(files) and all(
        kind_of(file) in _TEXT_FILES and file.name not in (WORDPIECES, MERGES) for file in files
    )


def one_or_many(sources: object) -> list[object]:
    """One source or several as a list. In `{name: object}`, each takes that name."""
    # Nothing but strings or lists under names would be text under its languages.
    if isinstance(sources, Mapping) and not all(isinstance(t, Iterable) for t in sources.values()):
        return [load(tokenizer, name=name) for name, tokenizer in sources.items()]
    if isinstance(sources, Iterable) and not isinstance(sources, str | Mapping):
        parts = (one_or_many(one) if isinstance(one, Mapping) else [one] for one in sources)
        return [source for part in parts for source in part]
    return [sources]


def load_all(
    sources: Iterable[object], also_valid: Iterable[str] = (), skip: bool = True
) -> list[Tokenizer]:
    """Load each source, passing over baselines that are not available here, with a notice.

    `also_valid` holds other names that a misspelt source may have been meant for.
    """
    loaded = []
    for source in sources:
        try:
            loaded.append(load(source))
        except InputError as error:
            # Any other name may as well be a mistyped path.
            if skip and isinstance(error, UnavailableError) and (name := _baseline_name(source)):
                notify(f"Skipped {name}. {error}")
                continue
            if nearest := difflib.get_close_matches(str(source), list(also_valid), 1, 0.8):
                raise InputError(
                    f"Unknown tokenizer {source!r}. Did you mean {nearest[0]!r}?"
                ) from error
            raise
    return loaded


def distinct_names(loaded: Iterable[Tokenizer]) -> list[Tokenizer]:
    """The same tokenizers. Different ones that share a name get what differs after it."""
    loaded = list(loaded)
    namesakes: dict[str, dict[str, Tokenizer]] = defaultdict(dict)
    for tokenizer in loaded:
        first = namesakes[tokenizer.name].setdefault(tokenizer.fingerprint, tokenizer)
        ours, theirs = (origin_of(getattr(t.segmenter, "function", 0)) for t in (first, tokenizer))
        if ours != theirs:
            raise InputError(
                f"Two functions are named {tokenizer.name!r}. Give them as {{name: function}}."
            )
    names = {
        (name, fingerprint): f"{name} ({differs})" if differs else name
        for name, group in namesakes.items()
        for fingerprint, differs in zip(group, _differences([*group.values()]), strict=True)
    }
    uses = Counter(names.values())
    names = {key: f"{new}@{key[1][:6]}" if uses[new] > 1 else new for key, new in names.items()}
    return [
        t if (new := names[t.name, t.fingerprint]) == t.name else load(t, name=new) for t in loaded
    ]


def _differences(group: list[Tokenizer]) -> list[str]:
    """For each, its size and its settings, as far as they are not the same for all."""
    facts = []
    for tokenizer in group:
        shown = {"vocab_size": ""}
        for key, value in tokenizer.recipe.get("settings", {}).items():
            if key not in ("engine", "alphabet"):  # these follow from the text and the size
                value = "+".join(map(str, value)) if isinstance(value, list) else value
                shown[key] = f"{key}={'none' if value == '' else value}"
        facts.append(shown | {"vocab_size": f"{tokenizer.vocab_size:,} tokens"})
    keys = [
        key
        for key in facts[0]
        if all(key in own and len(own[key]) <= _LONGEST_VALUE for own in facts)
        and len({own[key] for own in facts}) > 1
    ]
    return [", ".join(own[key] for key in keys) for own in facts]


def _baseline_name(source: object) -> str | None:
    """The baseline that a source names, if it names one."""
    if not isinstance(source, str):
        return None
    if (name := source.removeprefix(baselines.PREFIX)) not in baselines.BASELINES:
        if name != source:
            hint = suggestion(name, baselines.BASELINES)
            raise InputError(f"Unknown baseline {name!r}. {hint}")
        return None
    if name == source and os.path.exists(name):  # noqa: PTH110 - never raises
        raise InputError(
            f"{name!r} is both a baseline and a path in {Path.cwd()}. "
            f"Write '{baselines.PREFIX}{name}' for the baseline, or './{name}' for the path."
        )
    return name


def _from_baseline(
    baseline: str, name: str, pattern: str | None, revision: str | None
) -> Tokenizer:
    if baseline not in baselines.HUB_BASELINES:
        if revision is not None:
            raise InputError(_NO_REVISION)
        return _from_path(baselines.baseline_path(baseline), name, pattern)
    try:
        found = hub_file(baselines.HUB_BASELINES[baseline], revision)
    except InputError as error:
        raise (UnavailableError if revision is None else type(error))(str(error)) from None
    return _from_hub(found, name, pattern)


def _from_hub(found: tuple[Path, bool], name: str, pattern: str | None) -> Tokenizer:
    path, lacks_network = found
    tokenizer = _from_path(path, name, pattern)
    if lacks_network:
        tokenizer.config.setdefault(control.ROWS, control.UNKNOWN_ROWS)
    return tokenizer


def _could_be_hub_id(path: Path, text: str) -> bool:
    shaped = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", text, re.ASCII)
    return bool(shaped) and path.suffix not in (".json", ".model", ".tiktoken", ".gguf")


def _from_object(source: Any, name: str | None) -> Tokenizer:
    if isinstance(source, Corpus | Mapping):
        named = " To name a tokenizer, use load(it, name=...)." * isinstance(source, Mapping)
        raise InputError(f"Cannot load a {type(source).__name__}. {_NOT_TEXT}{named}")
    if isinstance(source, type):
        raise InputError(f"{source.__name__} is a class. Give an object of it.")
    if hasattr(source, "_mergeable_ranks"):
        texts = [*AWKWARD, *(lines[0] for lines in starter_test_text().values())]
        return Tokenizer(from_encoding(source, texts), name or source.name)
    if not (backend := _backend_of(source)):
        if callable(source):
            return Tokenizer(FunctionSegmenter(source), name or function_name(source))
        raise InputError(
            f"Cannot load a tokenizer from {type(source).__name__}. Give a name, a path, a "
            "function from text to pieces, or an object of tokenizers, transformers, sentencepiece "
            "or tiktoken."
        )
    usual = getattr(source, "name_or_path", "")
    usual = usual or (type(source).__name__ if backend.in_python else "tokenizer")
    if Path(usual).is_absolute() or Path(usual).exists():  # a name is saved and shared
        usual = Path(usual).resolve().name or "tokenizer"
    config, added = _object_config(source)
    backend = backend.with_added(added)
    _check_numbering(source, backend)
    config = with_inputs(config or {}, {}, _is_wordpiece(backend))
    return Tokenizer(backend, name or usual, None, config)


def _backend_of(source: Any) -> Backend | None:
    for inner in (getattr(source, key, None) for key in ("backend_tokenizer", "_tokenizer")):
        source = inner if isinstance(inner, tokenizers.Tokenizer) else source
    if isinstance(source, tokenizers.Tokenizer):
        try:  # a copy, so that the user's own keeps its truncation and padding
            return HuggingFaceBackend(tokenizers.Tokenizer.from_str(source.to_str()))
        except Exception as error:
            raise InputError(
                f"Cannot copy this tokenizer ({error}). Replace its custom Python parts."
            ) from None
    if hasattr(model := getattr(source, "sp_model", source), "serialized_model_proto"):
        return SentencePieceBackend(model.serialized_model_proto())
    return TransformersBackend(source) if hasattr(source, "convert_tokens_to_string") else None


def _check_numbering(source: Any, backend: Backend) -> None:
    """Some slow classes, such as XLM-R's, give their SentencePiece model's pieces other ids."""
    if isinstance(backend, SentencePieceBackend) and hasattr(source, "convert_tokens_to_ids"):
        ids = list(range(backend.library.get_piece_size()))
        if source.convert_tokens_to_ids(backend.library.id_to_piece(ids)) != ids:
            raise InputError(
                f"{type(source).__name__} renumbers the pieces of its SentencePiece model. "
                "Give the fast tokenizer, or the model's tokenizer.json."
            )


def _object_config(source: Any) -> tuple[control.Config | None, list[Added]]:
    """The roles, template and added tokens of a `transformers` tokenizer, fast or slow."""
    if not hasattr(source, "special_tokens_map"):
        return None, []
    keys = "chat_template model_max_length model_input_names padding_side truncation_side"
    stored = {key: getattr(source, key, None) for key in keys.split()} | source.special_tokens_map
    added = {index: token.__getstate__() for index, token in source.added_tokens_decoder.items()}
    stored |= {"added_tokens_decoder": added, "tokenizer_class": type(source).__name__}
    return from_transformers(stored, {})


def _from_path(path: Path, name: str | None, pattern: str | None) -> Tokenizer:
    path, usual, recipe = open_folder(path)
    config, added = read_config(path.parent) if is_folder_file(path) else ({}, [])
    if is_gguf(path):
        model, config = read_gguf(path, pattern)
        return Tokenizer(model, name or usual, None, config)
    if exported := tiktoken.read_companion(path):
        pattern, config, added = pattern or exported[0], *exported[1:]
    network = json_table(path.with_name(NETWORK)) if is_folder_file(path) else {}
    if path.name == VOCABULARY:
        found: Segmenter = from_pair(path, pattern, config)
    elif path.name == WORDPIECES and not is_rank_file(data := read_file(path)):
        found, config = from_wordpieces(path, data, config, added, network)
    else:
        found = parse_model(path, read_file(path), pattern, added, bool(exported))
    if isinstance(found, Backend):
        # Folders of format 1 name their special tokens only in the recipe and the config.
        planned = control.planned(recipe.get("settings", {}))[0]
        found = found.with_added(
            [*(Added(text, None, {"special": True}) for text in planned), *added]
        )
        config = with_inputs(with_rows(config, found, network), network, _is_wordpiece(found))
    return Tokenizer(found, name or usual, recipe, config)


def _is_wordpiece(backend: Backend) -> bool:
    return isinstance(backend, HuggingFaceBackend) and isinstance(
        backend.library.model, tokenizers.models.WordPiece
    )


def with_rows(config: control.Config, backend: Backend, network: dict[str, Any]) -> control.Config:
    """The config, with the size of the model's embeddings if they have spare rows."""
    inner = network.get("text_config")
    rows = (inner if isinstance(inner, dict) else network).get("vocab_size")
    config, stored = dict(config), config.get(control.ROWS)
    config.pop(control.ROWS, None)
    rows = stored if rows is None else rows
    spare = isinstance(rows, int) and backend.vocab_size < rows <= backend.vocab_size + MAX_GAP
    return config | ({control.ROWS: rows} if spare or rows == control.UNKNOWN_ROWS else {})
