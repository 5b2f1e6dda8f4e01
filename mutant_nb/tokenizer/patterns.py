"""The pre-tokenizers, as patterns that mean the same to Oniguruma and to `regex`."""

from dataclasses import dataclass

SENTENCE_ENDS = ".!?।॥۔؟᱾᱿꯫。"

UPPER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}"
LOWER = r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
JOINERS = "\u200c\u200d"
LEAD = r"[^\r\n\p{L}\p{N}]"
_CLITIC = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
SYMBOL = r"[^\s\p{L}\p{N}]"
_NOT_WORDS = rf"\p{{N}}{{1,3}}| ?{SYMBOL}+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"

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

    @property
    def lines(self) -> str:
        """Stage 2's pattern where there is no sentence rule: only a line break stops it."""
        stop = rf"{_LINE_BREAK}| ?{SYMBOL}++[\r\n]"
        return f"(?:(?!{stop})(?>{self.pattern}))++|{self.pattern}"

    @property
    def sentences(self) -> str:
        """Stage 2's pattern. It joins whole pre-tokens, so each of its cuts is a stage-1 cut."""
        word = f"(?>{self.words})|" if self.words else ""
        return f"(?:{word}(?!{self.stop})(?>{self.pattern}))++|{self.pattern}"


PRETOKENIZERS = {
    "llama4": PreTokenizer(f"{_WORDS}|{_NOT_WORDS}", _O200K_STOP, _WORDS),
    "indic": PreTokenizer(f"{_JOINED_WORDS}|{_NOT_WORDS}", _O200K_STOP, _JOINED_WORDS),
    "gpt2": PreTokenizer(
        rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?{SYMBOL}+|\s+(?!\S)|\s+",
        rf" ?\p{{N}}|{_LINE_BREAK}| ?{_ENDING}",
    ),
    "whitespace": PreTokenizer(r"\S+|\s+", f"{_LINE_BREAK}|{_WHOLE_WORD_STOP}"),
    "space_prefix": PreTokenizer(
        r" ?\S+|\s+(?= \S)|\s+", f"{_LINE_BREAK}| ?(?:{_WHOLE_WORD_STOP})"
    ),
}
