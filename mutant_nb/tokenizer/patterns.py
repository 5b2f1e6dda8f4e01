"""The pre-tokenizers as regexes, and many documents normalised and cut by one of them."""

import re
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np
import polars as pl
import regex
import tokenizers
from tokenizers import Regex, pre_tokenizers

from mutant_nb.corpus.corpus import batches, cut_at, utf8
from mutant_nb.errors import InputError, check_name
from mutant_nb.tokenizer.assemble import make_normalizer
from mutant_nb.tokenizer.segmenter import Integers, flatten

SENTENCE_ENDS = ".!?।॥۔؟᱾᱿꯫。"

UPPER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}"
LOWER = r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
JOINERS = "\u200c\u200d"
LEAD = r"[^\r\n\p{L}\p{N}]"
_CLITIC = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
SYMBOL = r"[^\s\p{L}\p{N}]"
_NOT_WORDS = rf"\p{{N}}{{1,3}}| ?{SYMBOL}+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# Whitespace never joins what comes before it, so a word's end is a cut. Code gets those tokens back
# since a line break joins its indentation, and also a closing bracket, with which no reply starts.
_DIGIT = r" ?\p{N}"
_BETWEEN_WORDS = rf"{_DIGIT}|(?:\s++(?=[)\]}}])| ?){SYMBOL}+|\s*[\r\n](?=\S)|\s+(?!\S)|\s+"

_WORDS = rf"{LEAD}?[{UPPER}]*[{LOWER}]+{_CLITIC}|{LEAD}?[{UPPER}]+[{LOWER}]*{_CLITIC}"
# A joiner may follow a letter but not start a word, so emoji sequences stay whole.
_JOINED_UPPER = rf"[{UPPER}][{UPPER}{JOINERS}]*"
_JOINED_WORDS = (
    rf"{LEAD}?(?:{_JOINED_UPPER})?[{LOWER}][{LOWER}{JOINERS}]*{_CLITIC}"
    rf"|{LEAD}?{_JOINED_UPPER}[{LOWER}{JOINERS}]*{_CLITIC}"
)

_LINE_BREAK = r"\s*[\r\n]"
_ENDING = rf"(?={SYMBOL}*?[{SENTENCE_ENDS}]){SYMBOL}++(?!\S)"
# The o200k pattern gives a line break to the symbols before it.
_O200K_STOP = rf"\p{{N}}|{_LINE_BREAK}| ?{SYMBOL}++[\r\n]| ?{_ENDING}"
# Where only whitespace cuts, the whole word that holds the digit or the ending stands alone.
_WHOLE_WORD_STOP = rf"\S*?\p{{N}}|(?>\S*\p{{L}})?+{_ENDING}"


@dataclass(frozen=True)
class PreTokenizer:
    pattern: str
    stop: str  # matches at a pre-token that stage 2 must leave alone
    words: str | None = None  # pre-tokens that always may join
    closed: bool = False  # whether the stop that ends a sentence may join its last words

    @property
    def lines(self) -> str:
        """Stage 2's pattern where there is no sentence rule: only a line break stops it."""
        stop = rf"{_LINE_BREAK}| ?{SYMBOL}++[\r\n]"
        return f"(?:(?!{stop})(?>{self.pattern}))++|{self.pattern}"

    @property
    def sentences(self) -> str:
        """Stage 2's pattern. It joins whole pre-tokens, so each of its cuts is a stage-1 cut."""
        word = f"(?>{self.words})|" if self.words else ""
        end = f"(?:(?={_ENDING})(?>{self.pattern}))?" * self.closed
        return f"(?:{word}(?!{self.stop})(?>{self.pattern}))++{end}|{self.pattern}"


PRETOKENIZERS = {
    "llama4": PreTokenizer(f"{_WORDS}|{_NOT_WORDS}", _O200K_STOP, _WORDS),
    "indic": PreTokenizer(f"{_JOINED_WORDS}|{_NOT_WORDS}", _O200K_STOP, _JOINED_WORDS),
    "words": PreTokenizer(
        f"{_JOINED_WORDS}|{_BETWEEN_WORDS}", f"{_DIGIT}|{_O200K_STOP}", _JOINED_WORDS
    ),
    "gpt2": PreTokenizer(
        rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?{SYMBOL}+|\s+(?!\S)|\s+",
        rf" ?\p{{N}}|{_LINE_BREAK}| ?{_ENDING}",
    ),
    "whitespace": PreTokenizer(r"\S+|\s+", f"{_LINE_BREAK}|{_WHOLE_WORD_STOP}"),
    "space_prefix": PreTokenizer(
        r" ?\S+|\s+(?= \S)|\s+", f"{_LINE_BREAK}| ?(?:{_WHOLE_WORD_STOP})"
    ),
}

#: Marks a pre-tokenizer as the user's own regex, so that a misspelt name stays an error.
REGEX = "regex:"
#: How digits are grouped: from the left, singly, or from the right as llama.cpp's `superbpe` does.
DIGITS = {
    "triples": r"\p{N}{1,3}",
    "single": r"\p{N}",
    "thousands": r"(?<=[0-9])[0-9]{3}|[0-9]{1,3}(?=(?:[0-9]{3})*+(?![0-9]))|[^\P{N}0-9]{1,3}",
}
#: What llama.cpp calls `superbpe`, as one regex. Its second branch keeps a long number linear.
PORTABLE = r"\P{N}+|(?<=[0-9])[0-9]{3}(?=[0-9])|\p{N}+?(?=(?:[0-9]{3})+(?![0-9])|(?!\p{N}))"

_CL100K = (
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{LEAD}?\p{{L}}+|\p{{N}}{{1,3}}| ?{SYMBOL}+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN2 = _CL100K.replace(DIGITS["triples"], DIGITS["single"])
#: DeepSeek's tokenizers cut by several regexes in turn.
DEEPSEEK_V3 = (
    DIGITS["triples"],
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)
DEEPSEEK_CODER = (
    *(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+"),
    *("[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", DIGITS["single"]),
)
#: The patterns of rank files, as tiktoken, Meta, Mistral and Qwen publish them.
PUBLISHED = {
    **{name: rule.pattern for name, rule in PRETOKENIZERS.items()},
    **dict.fromkeys(
        ("r50k_base", "p50k_base", "p50k_edit", "whisper"), PRETOKENIZERS["gpt2"].pattern
    ),
    **dict.fromkeys(("o200k_base", "o200k_harmony"), PRETOKENIZERS["llama4"].pattern),
    "llama3": _CL100K,
    # tiktoken's own leaves whitespace at the end of a text whole.
    "cl100k_base": _CL100K.replace(r"|\s*[\r\n]+", r"|\s++\z|\s*[\r\n]+"),
    "qwen2": _QWEN2,
    "qwen35": _QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(SYMBOL, r"[^\s\p{L}\p{M}\p{N}]"),
    "tekken": f"{_WORDS.replace(_CLITIC, '')}|{_NOT_WORDS.replace('{1,3}', '')}",
    "superbpe": PORTABLE,
}

_PROBE = "It's 12345 क्\u200cषि, ২০২৪. aB_c½\t x\r\n\n  ᱥᱟ 中文 😀  "


def published(pattern: str) -> str:
    """A regex, given itself or by its name. Text that could only be a name must be a known one."""
    if not re.fullmatch(r"\w[\w .-]*", pattern):
        return pattern.removeprefix(REGEX)
    names = {re.sub(r"_", "", name.removesuffix("_base")): name for name in PUBLISHED}
    name = names.get(re.sub(r"[\W_]|base$", "", pattern.lower()), pattern)
    check_name("pattern", name, PUBLISHED)
    return PUBLISHED[name]


def make_rule(name: str, digits: str = "triples") -> PreTokenizer:
    """A named pre-tokenizer, with its digits grouped as in `DIGITS`, or the user's own."""
    if name.startswith(REGEX):
        if digits == "single":
            raise InputError(r"single_digits is for named pre-tokenizers. Put \p{N} in your regex.")
        return _own_rule(name.removeprefix(REGEX))
    if not name.replace("_", "").isalnum():
        raise InputError(
            f"Unknown pretokenizer {name!r}. If it is a regex, put {REGEX!r} before it."
        )
    check_name("pretokenizer", name, PRETOKENIZERS)
    rule = PRETOKENIZERS[name]
    pattern = rule.pattern.replace(DIGITS["triples"], DIGITS[digits])
    if digits != "triples":
        pattern = pattern.replace(f"|{_DIGIT}|", r"|\p{N}|")
    if digits == "single":
        pattern = pattern.replace(r" ?\p{N}+", r"\p{N}")
        pattern = re.sub(r"^( \?)?\\S\+", lambda m: rf"\p{{N}}|{m[1] or ''}[^\s\p{{N}}]+", pattern)
    return replace(rule, pattern=pattern)


@cache
def keeps_to_words(pattern: str) -> bool:
    """Whether it is known to cut before each space that follows a word, and to look no further."""
    return any(make_rule(name, way).pattern == pattern for name in PRETOKENIZERS for way in DIGITS)


def _own_rule(given: str) -> PreTokenizer:
    # Text that the regex passes over is a pre-token too, as it is to `tokenizers`.
    pattern = rf"(?:{given})|(?:(?!{given})[\s\S])+"
    try:
        ours = [found[0] for found in regex.finditer(pattern, _PROBE)]
        split = pre_tokenizers.Split(Regex(pattern), "isolated").pre_tokenize_str
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"The regex {given!r} does not compile ({error}). Fix it.") from None
    if "" in ours or ours != [part for part, _ in split(_PROBE)]:
        raise InputError(
            f"The regex {given!r} matches empty text, or means something else to tokenizers than "
            r"to Python. Use + for *, (?>x{m,n}) for x{m,n}+, and \A and \z for ^ and $."
        )
    last = rf"(?<=[\r\n\p{{N}}])|(?<=[{SENTENCE_ENDS}])(?!\S)"
    return PreTokenizer(pattern, rf"{PRETOKENIZERS['gpt2'].stop}|(?>{pattern})(?:{last})")


def normalized(texts: pl.Series, name: str) -> pl.Series:
    """As the tokenizer's own normaliser would, but several times faster."""
    if (library := make_normalizer(name)) is None:
        return texts
    # Unicode never changes how old characters normalise, and that normaliser knows version 9.
    newer = texts.str.contains(r"\P{Age=9.0}").arg_true()
    result = texts.str.normalize(name.upper())  # type: ignore[arg-type]
    return (
        result.scatter(newer, list(map(library.normalize_str, texts[newer])))
        if len(newer)
        else result
    )


def pretokenize(
    texts: pl.Series, pattern: str, compiled: bool = True
) -> tuple[bytes, Integers, Integers]:
    """The texts' bytes, where each pre-token ends, and where each text ends."""
    data, documents = utf8(texts)
    return data, pretoken_ends(data, documents, pattern, compiled), documents


def pretoken_ends(
    data: bytes, documents: Integers, pattern: str, compiled: bool = True
) -> Integers:
    """Given where each text ends in `data`.

    The library's engine takes what the `compiled` scanner cannot run, and a job that is too small
    to wait for Numba. Python's `regex` would be quicker, but its Unicode tables are not those of
    the saved tokenizer.
    """
    if compiled:
        from mutant_nb.tokenizer.scanner import scanner_for

        scanner = scanner_for(pattern)
        if scanner and (ends := scanner.scan(data, documents)) is not None:
            return ends
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, ""))
    splitter.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
    sizes = [np.zeros(0, np.int64)]
    for batch in batches(cut_at(data, documents)):
        rows = splitter.encode_batch(batch.to_list())
        sizes.append(np.diff(flatten(chain.from_iterable(row.offsets for row in rows)))[::2])
    starts = np.flatnonzero(np.frombuffer(data + b" ", np.uint8) & 0xC0 != 0x80)
    return np.asarray(starts[np.concatenate(sizes).cumsum()])
