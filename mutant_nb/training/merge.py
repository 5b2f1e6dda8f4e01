"""`merge`: explicit merging of tokenizers, the paper's rival to alignment."""

from collections.abc import Iterable

from mutant_nb.errors import InputError, notify
from mutant_nb.runtime.calls import public
from mutant_nb.tokenizer.assemble import BYTE_ORDER, to_symbols
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.load import load, one_or_many
from mutant_nb.tokenizer.parsed import BPE, as_bpe
from mutant_nb.tokenizer.segmenter import Added
from mutant_nb.tokenizer.tokenizer import Tokenizer


@public
def merge(tokenizers: Iterable[object], *, name: str = "merged") -> Tokenizer:
    """Stack byte-level BPEs, such as one for each script, into one tokenizer.

    The merges of earlier ones apply first. They can therefore join bytes that a later one needed
    apart, and `audit` shows which tokens that made unreachable. The first keeps its ids, roles,
    post-processor and chat template, and the new tokens of the others follow. If it was trained
    here, its control tokens move to the end, where `train` puts them.

    Args:
        tokenizers: Two or more that share a normaliser and a pre-tokenizer, as `load` takes them.
        name: The name of the result.

    Returns:
        A `Tokenizer`.

    Example:
        >>> hindi = mn.train("sample/train/hi.txt", "bpe_frequency", 1000)
        >>> tamil = mn.train("sample/train/ta.txt", "bpe_frequency", 1000)
        >>> mn.merge([hindi, tamil], name="both")
    """
    parts = [load(source) for source in one_or_many(tokenizers)]
    if len(parts) < 2:
        raise InputError("merge needs a list of at least two tokenizers.")
    first, models = parts[0], list(map(_byte_merges, parts))
    for part, model in zip(parts, models, strict=True):
        for key in ("normalizer", "pre_tokenizer"):
            if model.settings[key] != models[0].settings[key]:
                raise InputError(
                    f"{part.name} and {first.name} differ in their {key}. "
                    "Train them with one algorithm, pretokenizer and normalizer."
                )
    flags = ("special", "normalized", "lstrip", "rstrip", "single_word")
    added = [
        Added(token["content"], None, {flag: token[flag] for flag in flags})
        for model in models
        for token in model.settings["added_tokens"]
    ]
    stacked = _stacked(models, [token.text for token in added], bool(first.recipe))
    backend = HuggingFaceBackend(stacked.to_library()).with_added(added)
    _say_renumbered(parts, models, backend.library.get_vocab())
    record = {
        "settings": {"special_tokens": list(backend.special_tokens)},
        "merged_from": [{"name": p.name, "hash": p.fingerprint, **p.recipe} for p in parts],
    }
    config = {key: value for part in parts[::-1] for key, value in part.config.items()}
    return Tokenizer(backend, name, record, config)


def _byte_merges(tokenizer: Tokenizer) -> BPE:
    if (bpe := as_bpe(tokenizer.segmenter)) and bpe.byte_level and not bpe.ignore_merges:
        return bpe
    raise InputError(
        f"{tokenizer.name} has no list of byte merges to stack. Give tokenizers from a BPE trainer."
    )


def _stacked(models: list[BPE], added: list[str], first_is_ours: bool) -> BPE:
    """The first, followed by the bytes and merges that the others add."""
    first, settings = models[0], models[0].settings
    ids, control = first.vocabulary | first.added_ids, first.added_ids
    is_last = min(control.values(), default=0) == len(ids) - len(control)
    if first_is_ours and is_last and not settings["post_processor"]:
        ids = {token: index for token, index in ids.items() if token not in control}
        settings = settings | {"added_tokens": []}
    merges = dict.fromkeys(map(tuple, first.merges))
    size, reserved = max(ids.values()) + 1, set(added)

    def add(token: str) -> None:
        nonlocal size
        size += ids.setdefault(token, size) == size

    for model in models[1:]:
        for byte in filter(model.vocabulary.__contains__, to_symbols(bytes(BYTE_ORDER))):
            add(byte)
        for left, right in model.merges:
            # No merge may spell an added token, or text would encode to it.
            if left in ids and right in ids and left + right not in reserved:
                merges[left, right] = None
                add(left + right)
    for token in () if settings["added_tokens"] else added:
        add(token)
    return BPE(settings, ids, list(merges))


def _say_renumbered(parts: list[Tokenizer], models: list[BPE], ids: dict[str, int]) -> None:
    first = parts[0].name
    if moved := sum(ids[token] != index for token, index in models[0].added_ids.items()):
        notify(f"merge renumbers {moved:,} control tokens of {first}, to keep them last.")
    # Ours were trained to be merged. Another's may have a model that relies on its ids.
    for part, model in zip(parts[1:], models[1:], strict=True):
        own = model.vocabulary | model.added_ids
        moved = sum(ids.get(token) != index for token, index in own.items())
        if moved and not part.recipe and (part.config or part.special_tokens):
            notify(f"merge keeps the ids of {first}, and renumbers {moved:,} of {part.name}'s.")
