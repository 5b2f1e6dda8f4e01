"""A byte-level BPE taken apart, as the engines that are not `tokenizers` need it."""

import json
from dataclasses import dataclass

from mutant_nb.errors import TokenizerError
from mutant_nb.tokenizer.assemble import gap_name, steps_of
from mutant_nb.tokenizer.backend import Backend
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PUBLISHED

PORTABLE_FIX = "Train it with portable=True, or extend its base without join_marks."


@dataclass(frozen=True)
class ByteBPE:
    #: By id, in the symbols of `ByteLevel`. An added token is its own text.
    tokens: list[str]
    merges: list[tuple[str, str]]
    #: Whether each added token is special, by id.
    added: dict[int, bool]
    #: The regexes that cut the text, one after another.
    splits: tuple[str, ...]
    ignore_merges: bool
    #: What it does to text that neither llama.cpp nor tiktoken can.
    extras: list[str]


def take_apart(backend: Backend) -> ByteBPE:
    stored = json.loads(backend.files().get("tokenizer.json", "{}")).get("model", {})
    is_bpe = stored.get("type") == "BPE" and not stored.get("end_of_word_suffix")
    if not (isinstance(backend, HuggingFaceBackend) and backend.byte_level and is_bpe):
        raise TokenizerError(
            "It is not a byte-level BPE. Train one, such as 'bpe_frequency', with portable=True."
        )
    library, splits, extras = backend.library, [], []
    for step in steps_of(library.pre_tokenizer):
        if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
            splits += [PUBLISHED["gpt2"]] * step["use_regex"]
        elif step["type"] == "Digits":
            splits.append(r"\p{N}" if step["individual_digits"] else r"\p{N}+")
        elif (
            step["type"] == "Split"
            and step["behavior"] == "Isolated"
            and "Regex" in step["pattern"]
        ):
            splits.append(step["pattern"]["Regex"])
        elif step["type"] != "Sequence":
            extras.append(f"has a {step['type']} step that the engine lacks")
    if forms := [s["type"] for s in steps_of(library.normalizer) if s["type"] != "Sequence"]:
        extras.append(f"has a normaliser ({', '.join(forms)}) that the engine lacks")
    names = {index: token for token, index in library.get_vocab().items()}
    return ByteBPE(
        [names.get(index, gap_name(index)) for index in range(max(names) + 1)],
        list(map(tuple, stored["merges"])),
        {index: token.special for index, token in library.get_added_tokens_decoder().items()},
        tuple(splits),
        stored["ignore_merges"],
        extras,
    )
