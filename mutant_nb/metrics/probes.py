"""Short texts that show how a tokenizer treats digits, joiners, spellings and letters."""

import unicodedata
from functools import cache
from importlib.resources import files

import polars as pl
from babel.core import get_global

from mutant_nb.corpus.languages import language_table, scheduled_and_english
from mutant_nb.corpus.scripts import scripts_of_language
from mutant_nb.tokenizer.tokenizer import Tokenizer

_ZEROS = {
    **{"Latin": "0", "Devanagari": "०", "Bengali": "০", "Gurmukhi": "੦", "Gujarati": "૦"},
    **{"Oriya": "୦", "Tamil": "௦", "Telugu": "౦", "Kannada": "೦", "Malayalam": "൦"},
    **{"Arabic": "\u0660", "Arabic, eastern": "\u06f0", "Ol Chiki": "᱐", "Meetei Mayek": "꯰"},
}
_NUMBER = "1234567890"
#: The same word, written in the two ways that its kind names.
_SPELLINGS = [
    ("With ZWJ, and without", "Marathi", "दर्\u200dया", "दर्या"),
    ("With ZWJ, and without", "Bengali", "র\u200d্যাব", "র্যাব"),
    ("With ZWNJ, and without", "Kannada", "ಫೇಸ್\u200cಬುಕ್", "ಫೇಸ್ಬುಕ್"),
    ("With ZWNJ, and without", "Telugu", "ఆన్\u200cలైన్", "ఆన్లైన్"),
    ("Chillu as one character, and with ZWJ", "Malayalam", "അവ\u0d7b", "അവന്\u200d"),
    ("Chillu as one character, and with ZWJ", "Malayalam", "കുട്ടിക\u0d7e", "കുട്ടികള്\u200d"),
    ("Nukta letter as one character, and as two", "Hindi", "ल\u095cका", "ल\u0921\u093cका"),
    ("Nukta letter as one character, and as two", "Bengali", "সম\u09df", "সম\u09af\u09bc"),
    ("Nukta letter as one character, and as two", "Punjabi", "\u0a36ਹਿਰ", "\u0a38\u0a3cਹਿਰ"),
    ("Nukta letter as one character, and as two", "Odia", "ବ\u0b5c", "ବ\u0b21\u0b3c"),
]
_WITH_DANDA = ("Devanagari", "Bengali", "Gurmukhi", "Oriya")
_SIGNS = {
    "Arabic": "۔،؟",
    "Ol Chiki": "᱾᱿",
}
_SIGNS["Meetei Mayek"] = "".join(map(chr, range(0xABC0, 0xABEE)))  # its letters are not listed


def _digits(zero: str, number: str = _NUMBER) -> str:
    return "".join(chr(ord(zero) + int(digit)) for digit in number)


def digits(tokenizer: Tokenizer) -> pl.DataFrame:
    """`groups` has the digits in each token of the number, and ½ for a part of one."""
    rows = []
    for script, zero in _ZEROS.items():
        tokens = [t.strip() for t in tokenizer.tokens(_digits(zero)) if t.strip()]
        groups = [str(len(token.decode())) if _is_whole(token) else "½" for token in tokens]
        if tokenizer.segmenter.unknown_id in tokenizer.encode(_digits(zero)):  # type: ignore[attr-defined]
            groups = ["unknown"]
        rows.append((script, _digits(zero), len(tokens), " ".join(groups)))
    return pl.DataFrame(rows, ["script", "number", "tokens", "groups"], orient="row")


def spellings(tokenizer: Tokenizer) -> pl.DataFrame:
    """`same_ids` is right for a nukta letter. For a joiner, it means that the joiner is lost."""
    rows = []
    for kind, language, *words in _SPELLINGS:
        first, second = (tokenizer.encode(f" {word}") for word in words)
        rows.append((kind, language, words[0], len(first), len(second), first == second))
    columns = ["kind", "language", "word", "first_tokens", "second_tokens", "same_ids"]
    return pl.DataFrame(rows, columns, orient="row")


def letters(tokenizer: Tokenizer, languages: list[str]) -> pl.DataFrame:
    """The characters of each language's `alphabet` that, alone, become bytes or are unknown."""
    unknown = tokenizer.segmenter.unknown_id  # type: ignore[attr-defined]

    @cache
    def falls(char: str) -> bool:
        return unknown in tokenizer.encode(char) or not all(map(_is_whole, tokenizer.tokens(char)))

    rows = [
        (code, char, unicodedata.name(char, "").capitalize())
        for code in languages
        for char in filter(falls, alphabet(code))
    ]
    return pl.DataFrame(
        rows, dict.fromkeys(["language", "character", "name"], pl.String), orient="row"
    )


@cache
def alphabet(language: str) -> str:
    """A language's usual letters and marks, as Google Fonts' language data lists them; with its
    script's digits and stops and, for a scheduled language, the rupee sign."""
    from gfmetadata import LanguageProto, text_format

    stem, _, script = language.partition("_")
    locales = [row["locale"] for row in language_table() if row["code"][:3] == stem]
    aliases = get_global("language_aliases")
    found = ""
    for locale in [*locales, aliases.get(stem, stem), stem] if script else ():
        if (
            path := files("gflanguages.data") / "languages" / f"{locale}_{script}.textproto"
        ).is_file():
            listed = text_format.Parse(path.read_text(encoding="utf-8"), LanguageProto())
            found = listed.exemplar_chars.base + listed.exemplar_chars.marks
            break
    for name in scripts_of_language(language):
        found += "".join(_digits(z) for key, z in _ZEROS.items() if key.split(",")[0] == name)
        found += _SIGNS.get(name, "") + "।॥" * (name in _WITH_DANDA)
    found += "₹" * (stem in {code[:3] for code in scheduled_and_english()})
    return "".join(sorted(char for char in set(found) - {"◌"} if not char.isascii()))


def _is_whole(token: bytes) -> bool:
    return token.decode(errors="ignore").encode() == token
