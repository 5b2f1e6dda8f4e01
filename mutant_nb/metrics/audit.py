"""`audit`: what a tokenizer's vocabulary is spent on, and how it treats awkward text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from typing import cast

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.corpus.corpus import Corpus, streamed, total_bytes
from mutant_nb.corpus.languages import label, scheduled_and_english
from mutant_nb.corpus.read import Source, as_corpus, as_sources
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.corpus.starter import ZEROS, alphabet
from mutant_nb.errors import InputError
from mutant_nb.metrics.documents import check_sizes
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.segmenter import BYTE_PIECE, Backend, Integers
from mutant_nb.tokenizer.tokenizer import Tokenizer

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
_NEVER_IN_UTF8 = re.compile(rb"[\xc0\xc1\xf5-\xff]")
_CHANCE = 1e-9  # far below 1 / vocabulary, since a word's uses come in bursts
# Parts of what the interface messages of LibreOffice, Firefox and MediaWiki leave to be filled in.
_PLACEHOLDER = (
    r"%[A-Z]{4}|\$\(ARG|\{\{(?:PLURAL|GENDER|GRAMMAR)|brand-(?:short|full)|FORMAT(?:NAME|VERSION)"
    r"|PRODUCT(?:NAME|VERSION)|(?:SITE|PAGE|LANGUAGE|EXTENSION|SCRIPT)NAME|CURRENT(?:YEAR|MONTH|DAY)"
)
# A pre-tokenizer may cut a token that stands alone, yet keep it whole beside one of these.
_CONTEXTS = [
    ("", ""),
    ("a", ""),
    ("", "a"),
    (".", ""),
    ("", "\n"),
    ("A", "a"),
    ("1", ""),
    ("", " a"),
]


@dataclass(frozen=True)
class Audit:
    #: A row for each id.
    tokens: pl.DataFrame
    #: How a long number is grouped, in the digits of each script.
    digits: pl.DataFrame = field(default_factory=pl.DataFrame)
    #: Words with a joiner and without, and in two spellings of a letter.
    spellings: pl.DataFrame = field(default_factory=pl.DataFrame)
    #: Each language's usual letters, digits and signs that have no token, and fall to bytes.
    letters: pl.DataFrame = field(default_factory=pl.DataFrame)

    @property
    def scripts(self) -> pl.DataFrame:
        """Each script's share of the tokens that have letters."""
        lettered = self.tokens.drop_nulls("script")
        table = lettered.group_by("script").agg(
            pl.len().cast(pl.Int64).alias("tokens"), pl.col(pl.Boolean).sum().cast(pl.Int64)
        )
        share = pl.col("tokens") / pl.col("tokens").sum()
        table = table.insert_column(2, share.alias("share"))
        return table.sort("tokens", "script", descending=[True, False])

    @property
    def summary(self) -> pl.DataFrame:
        """How many tokens are of each kind, and their share of the vocabulary."""
        kinds = self.tokens.select(pl.col(pl.Boolean).sum().cast(pl.Int64))
        table = kinds.unpivot(variable_name="kind", value_name="tokens")
        return table.with_columns(share=pl.col("tokens") / self.tokens.height)


@public
def audit(
    tokenizer: object,
    corpus: Source | None = None,
    *,
    languages: Iterable[str] | None = None,
    sources: PathLike | Iterable[PathLike] | Mapping[str, Source] | None = None,
) -> Audit:
    """Show what a tokenizer spends its vocabulary on, and find its flaws.

    Args:
        tokenizer: A `Tokenizer`, or anything that `load` takes.
        corpus: Text on which to count each token's uses, and so to mark the `unused`.
        languages: Those whose letters are checked. The default is those of the corpus, or else
            India's scheduled languages and English.
        sources: Text by origin, to mark the tokens that only one source uses. Give `{name: text}`,
            or files and folders, where a document's source is its column `source` or else its file.

    Returns:
        An object with six tables. `summary` and `scripts` count the tokens by kind and by script,
        and `tokens` has a row for each id. `digits` shows how numbers are grouped, `spellings` how
        variant spellings are cut, and `letters` which usual letters fall to bytes.

    Example:
        >>> mn.audit("llama4", languages="or").letters
    """
    loaded = load(tokenizer)
    spelled = loaded.vocabulary["bytes"].to_list()
    backend = cast(Backend, loaded.segmenter)  # anything else has no vocabulary
    whole = pl.Series([token.decode(errors="ignore") for token in spelled])
    control = loaded.vocabulary["special"]
    table = pl.DataFrame(
        {
            "id": range(len(spelled)),
            "token": [token.decode(errors="backslashreplace") for token in spelled],
            "bytes": list(map(len, spelled)),
            "script": main_scripts(whole),
            "multi_word": whole.str.contains(r"\S\s+\S"),
        }
    ).with_columns(
        partial=whole.str.len_bytes() != pl.col("bytes"),
        unreachable=_unreachable(backend, whole, control),
        control=control,
        placeholder=whole.str.contains(_PLACEHOLDER) & ~control,
    )
    if corpus is not None:
        check_sizes(corpus := as_corpus(corpus))
        counts = _uses(loaded, corpus)
        unused = pl.Series(counts == 0)
        table = table.with_columns(pl.col("unreachable") & unused, count=counts, unused=unused)
    if sources is not None:
        source = _only_source(loaded, as_sources(sources))
        table = table.with_columns(one_source=source.is_not_null(), source=source)
    if languages is None:
        languages = corpus.languages if corpus else scheduled_and_english()
    codes = [label(name) for name in ([languages] if isinstance(languages, str) else languages)]
    return Audit(table, _digits(loaded), _spellings(loaded), _letters(loaded, codes))


def _uses(tokenizer: Tokenizer, corpus: Corpus) -> Integers:
    counts = np.zeros(tokenizer.vocabulary.height, np.int64)
    with progress("Counting tokens", corpus.size, "B") as bar:
        for batch in streamed(corpus):
            ids = tokenizer.encode_batch(batch).explode().drop_nulls().to_numpy()
            counts += np.bincount(ids, minlength=len(counts))
            bar.update(total_bytes(batch))
    return counts


def _only_source(tokenizer: Tokenizer, sources: Mapping[str, Corpus]) -> pl.Series:
    """The source that has all of a token's uses, where chance would hardly put them all there.

    A source that is nearly all of a language's text thus owns few of that language's tokens.
    """
    sizes = sum((Counter(corpus.sizes) for corpus in sources.values()), Counter[str]())
    users, evidence = (np.zeros(tokenizer.vocabulary.height) for _ in range(2))
    owner = np.zeros(len(users), np.int64)
    for number, corpus in enumerate(sources.values(), 1):
        used = np.zeros(len(users), bool)
        for code, size in filter(itemgetter(1), corpus.sizes.items()):
            uses = _uses(tokenizer, corpus.select([code]))
            used, evidence = used | (uses > 0), evidence - uses * np.log(size / sizes[code])
        users, owner[used] = users + used, number
    is_owned = (users == 1) & (evidence > -np.log(_CHANCE))
    return pl.Series([None, *sources], dtype=pl.String).gather(owner * is_owned)


def _unreachable(backend: Backend, texts: pl.Series, control: pl.Series) -> pl.Series:
    """No text encodes to a token that the model, normaliser or pre-tokenizer takes apart."""
    settled = control.to_numpy(writable=True)
    with suppress(InputError):  # most are settled by their own text
        settled[backend.encode_flat(texts.filter(~control))[0]] = True
    if isinstance(backend, HuggingFaceBackend):
        reachable = _reachable_in(backend)
    else:  # SentencePiece shows no model without its text, so try the token in a few contexts
        found = {
            i
            for a, b in _CONTEXTS
            for row in backend.encode([a + t + b for t in texts.filter(~settled)])
            for i in row
        }
        found |= {index for index, token in enumerate(backend.token_bytes) if len(token) < 2}
        reachable = found.__contains__
    return pl.Series(
        bool(_NEVER_IN_UTF8.search(token))
        or not (settled[index] or index == backend.unknown_id or reachable(index))
        for index, token in enumerate(backend.token_bytes)
    )


def _reachable_in(backend: HuggingFaceBackend) -> Callable[[int], bool]:
    library = backend.library
    added = library.get_added_tokens_decoder()
    inner = getattr(library.model, "continuing_subword_prefix", None) or ""
    last = getattr(library.model, "end_of_word_suffix", None) or ""
    greedy = isinstance(library.model, tokenizers.models.WordPiece)

    def reachable(index: int) -> bool:
        piece, token = library.id_to_token(index), backend.token_bytes[index]
        if piece is None or index in added:
            return piece is not None and not added[index].special
        if BYTE_PIECE.fullmatch(piece) and len(token) == 1:
            return True  # byte fallback needs all 256, even where a character has its own token
        can_stand_alone = not (greedy or inner or last)
        if can_stand_alone and [part.id for part in library.model.tokenize(piece)] != [index]:
            return False
        if (text := token.decode(errors="ignore")).encode() != token:
            return True
        piece = piece.removeprefix(inner).removesuffix(last)
        cuts = (backend.pretokens(before + text + after) for before, after in _CONTEXTS)
        return any(piece in pretoken for pretokens in cuts for pretoken in pretokens)

    return reachable


def _ids(tokenizer: Tokenizer, text: str) -> list[int] | None:
    """None if the tokenizer refuses the text, drops it, or has only its unknown token for it."""
    with suppress(InputError):
        ids, unknown = tokenizer.encode(text), cast(Backend, tokenizer.segmenter).unknown_id
        return ids if unknown not in ids and b"".join(tokenizer.tokens(text)).strip() else None
    return None


def _digits(tokenizer: Tokenizer) -> pl.DataFrame:
    """`groups` has the digits in each token of the number, and ½ for a part of one."""
    rows = []
    for script, zero in ZEROS.items():
        number = "".join(chr(ord(zero) + int(digit)) for digit in _NUMBER)
        found = tokenizer.tokens(number) if _ids(tokenizer, number) else []
        tokens = list(filter(None, map(bytes.strip, found)))
        groups = [str(len(token.decode())) if _is_whole(token) else "½" for token in tokens]
        rows.append((script, number, len(tokens) or None, " ".join(groups) or "unknown"))
    return pl.DataFrame(rows, ["script", "number", "tokens", "groups"], orient="row")


def _spellings(tokenizer: Tokenizer) -> pl.DataFrame:
    """`same_ids` is right for a nukta letter. For a joiner, it means that the joiner is lost."""
    rows = []
    for kind, language, *words in _SPELLINGS:
        first, second = (_ids(tokenizer, f" {word}") for word in words)
        sizes = first and len(first), second and len(second)
        rows.append((kind, language, words[0], *sizes, first and second and first == second))
    texts = dict.fromkeys(["kind", "language", "word"], pl.String)
    figures = {"first_tokens": pl.Int64, "second_tokens": pl.Int64, "same_ids": pl.Boolean}
    return pl.DataFrame(rows, {**texts, **figures}, orient="row")


def _letters(tokenizer: Tokenizer, languages: list[str]) -> pl.DataFrame:
    """The characters of each language's `alphabet` that, alone, become bytes or are lost."""

    @cache
    def falls(char: str) -> bool:
        return not _ids(tokenizer, char) or not all(map(_is_whole, tokenizer.tokens(char)))

    rows = [
        (code, char, unicodedata.name(char, "").capitalize())
        for code in languages
        for char in filter(falls, alphabet(code))
    ]
    columns = dict.fromkeys(["language", "character", "name"], pl.String)
    return pl.DataFrame(rows, columns, orient="row")


def _is_whole(token: bytes) -> bool:
    return token.decode(errors="ignore").encode() == token
