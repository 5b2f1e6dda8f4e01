"""`curate`: normalise the text, and drop lines for a stated reason."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Corpus, compacted, gather, streamed, total_bytes, with_chunks
from mutant_nb.corpus.languages import CODE, language_code
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.scripts import (
    MIN_SCRIPT_SHARE,
    main_scripts,
    script_code,
    scripts_of_language,
)
from mutant_nb.errors import InputError, check_name, notify, require
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.parallel import in_order, running_on
from mutant_nb.runtime.progress import progress

# A line gets the first of these that applies.
REASONS = (
    "broken_encoding",
    "markup",
    "boilerplate",
    "symbol_run",
    "wrong_script",
    "placeholder",
    "wrong_language",
    "duplicate",
)
# Shorter lines recur by nature in a longer document: a refrain, a heading, `#### 12`.
MIN_DUPLICATE_LINE = 30
_INVISIBLE = r"[\x00-\x08\x0e-\x1f\x7f\u{ad}\u{feff}]"
_OPTIONS = ("normalizer", "min_script_share", "language_id", "keep")
_DROPPED = pl.Schema(
    {"language": pl.String(), "document": pl.Int64(), "line": pl.Int64()}
    | {"reason": pl.String(), "text": pl.String()}
)

_text, _reason = pl.col("text"), pl.col("reason")
_PROSE = ~_text.str.contains(r"^(?:\t|    |>>> )")  # indented lines are quoted code


@public
def curate(
    corpus: Source,
    *,
    normalizer: str = "nfc",
    min_script_share: float = MIN_SCRIPT_SHARE,
    language_id: bool = False,
    keep: Iterable[str] = (),
    executor: Executor | None = None,
) -> tuple[Corpus, pl.DataFrame]:
    """Clean a corpus: normalise it, and drop junk and duplicates.

    Args:
        corpus: A `Corpus`, or anything that `read_corpus` takes.
        normalizer: The Unicode form: "none", "nfc", "nfd" or "nfkc".
        min_script_share: A line is dropped if a smaller share of its letters' bytes is in its
            language's script.
        language_id: Also drop lines in another language of the same script. It needs the extra
            `langid`.
        keep: Reasons not to drop a line for, among `broken_encoding`, `markup`, `boilerplate`,
            `symbol_run`, `wrong_script`, `placeholder`, `wrong_language` and `duplicate`.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.

    Returns:
        The curated corpus, and a table of the dropped lines with their `language`, `document`,
        `line`, `reason` and `text`.

    Example:
        >>> kept, dropped = mn.curate({"hi": ["नदी बहती है।", "<p>नदी</p>"]})
        >>> dropped["reason"].to_list()
        ['markup']
    """
    keep = _reasons(keep)
    check_curation(normalizer=normalizer, min_script_share=min_script_share)
    identify = language_id and "wrong_language" not in keep
    if identify:
        load_identifier()
    corpus, dropped = as_corpus(corpus), [_DROPPED.to_frame()]

    def kept(language: str) -> Iterator[pl.Series]:
        identified = identify and load_identifier().applies_to(language)
        rules = _Rules(language, normalizer, min_script_share, tuple(keep), identified)
        seen, gone, start, total = _Seen(), [_DROPPED.to_frame()], 0, 0
        for lines in in_order(rules.judge, streamed(corpus, language)):
            if "duplicate" not in keep:
                lines = seen.with_duplicates(lines)
            yield _documents(lines)
            gone.append(
                lines.drop_nulls("reason").select(
                    pl.lit(language).alias("language"),
                    pl.col("document") + start,
                    "line",
                    "reason",
                    text="given",
                )
            )
            gone[-1] = gone[-1].with_columns(compacted(gone[-1]["text"]))
            start, total = start + lines["document"][-1], total + lines.height
            bar.update(min(total_bytes(lines["given"]), corpus.size - bar.n))
        dropped.append(pl.concat(gone))
        _tell_of_losses(dropped[-1], language, total)

    with running_on(executor), progress("Curating", corpus.size, "B") as bar:
        chunks = gather((code, texts) for code in corpus.languages for texts in kept(code))
    table = pl.concat(dropped)
    if not any(chunks.values()):
        reasons = ", ".join(table["reason"].unique().sort())
        raise InputError(f"{corpus.name}: curation drops every line ({reasons}). Pass keep=.")
    return with_chunks(corpus, chunks, parallel=corpus.parallel and table.is_empty()), table


def _tell_of_losses(dropped: pl.DataFrame, language: str, total: int) -> None:
    foreign = dropped.filter(_reason == "wrong_script")["text"]
    if len(foreign) > max(2, total / 10):
        script = str(main_scripts(foreign.head(10_000)).drop_nulls().mode().min())
        other = f"{language[:3]}_{script_code(script)}"
        notify(
            f"Curation dropped {len(foreign):,} of {total:,} lines of {language} as wrong_script: "
            f"they are mostly in {script} script. If that is how this text is written, read it "
            f"with as_language={other!r} (--as-language), or pass keep=['wrong_script']."
        )
    elif dropped.height > max(10, total / 2):
        notify(
            f"Curation dropped {dropped.height:,} of {total:,} lines of {language}, mostly as "
            f"{dropped['reason'].mode().min()!s}. Check its label, or pass keep=."
        )


def check_curation(**options: Any) -> None:
    for name in options:
        check_name("curation option", name, _OPTIONS)
    check_name("normalizer", options.get("normalizer", "nfc"), ["none", "nfc", "nfd", "nfkc"])
    share = options.get("min_script_share", 0)
    if not isinstance(share, int | float) or not 0 <= share <= 1:
        raise InputError(f"min_script_share must be from 0 to 1; got {share!r}.")
    _reasons(options.get("keep", ()))


def _reasons(keep: Any) -> list[str]:
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    for name in names:
        check_name("reason", name, REASONS)
    return names


@dataclass(frozen=True)
class _Rules:
    """All that can be judged from a line alone, and so on any worker."""

    language: str
    normalizer: str
    min_script_share: float
    keep: tuple[str, ...]
    identified: bool

    def judge(self, texts: pl.Series) -> pl.DataFrame:
        """A row for each line, numbered from 1. A source file is judged whole, to lose no line."""
        lines = texts.to_frame().with_row_index("document", 1).cast({"document": pl.Int64})
        if self.language != CODE:
            lines = lines.with_columns(_text.str.split("\n")).explode("text")
        rules = {name: rule for name, rule in self._junk().items() if name not in self.keep}
        reasons = [pl.when(rule).then(pl.lit(name)) for name, rule in rules.items()]
        clean = _text.str.replace_all(_INVISIBLE, "")
        if self.language != CODE and "placeholder" not in self.keep:
            bare = pl.when(_PROSE).then(without_placeholders(clean, self.language))
            emptied = (bare != clean) & ~bare.str.contains(r"\p{L}")
            reasons.append(pl.when(emptied).then(pl.lit("placeholder")))
            clean = bare.otherwise(clean)
        if self.normalizer != "none":
            clean = clean.str.normalize(self.normalizer.upper())  # type: ignore[arg-type]
        # The rules see the line as given: NFKC would disguise mojibake.
        lines = lines.with_columns(
            line=pl.int_range(1, pl.len() + 1).over("document"),
            given=_text,
            reason=pl.coalesce(*reasons, pl.lit(None, pl.String)),
            text=clean,
        )
        if self.identified:
            foreign = pl.when(load_identifier().foreign(lines["text"], self.language))
            lines = lines.with_columns(_reason.fill_null(foreign.then(pl.lit("wrong_language"))))
        folded = _text.str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars(" .।۔!?")
        return lines.with_columns(key=_text if self.language == CODE else folded)

    def _junk(self) -> dict[str, pl.Expr]:
        if self.language == CODE:  # tags, notices and rulers are what code is made of
            return {"broken_encoding": _text.str.count_matches("\ufffd") > 2}
        return {
            "broken_encoding": broken_encoding(),
            "markup": markup(),
            "boilerplate": boilerplate(),
            "symbol_run": symbol_run() & _PROSE,
            "wrong_script": wrong_script(self.language, self.min_script_share) & _PROSE,
        }


class _Seen:
    """The hashes of one language's documents and lines so far."""

    def __init__(self) -> None:
        self._hashes: dict[str, list[NDArray[np.uint64]]] = {"documents": [], "lines": []}

    def with_duplicates(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Later copies of a document or a long line, whatever their case, spacing and last stop."""
        key = pl.col("key")
        whole = lines.group_by("document", maintain_order=True).agg(key.str.join("\n"))
        copies = whole.filter(self._again("documents", whole["key"]))["document"].to_list()
        long = (key.str.len_chars() >= MIN_DUPLICATE_LINE) & ~_text.str.contains(r"^\s")
        again = pl.col("document").is_in(copies) | (long & self._again("lines", lines["key"]))
        duplicate = pl.when(again & _text.str.contains(r"\S")).then(pl.lit("duplicate"))
        return lines.with_columns(reason=_reason.fill_null(duplicate))

    def _again(self, kind: str, keys: pl.Series) -> pl.Series:
        hashes, runs = keys.hash().to_numpy(), self._hashes[kind]
        again = ~keys.is_first_distinct().to_numpy()
        for run in runs:
            again |= run[np.minimum(np.searchsorted(run, hashes), len(run) - 1)] == hashes
        # Sorted runs that halve in length: few to search, and each hash is re-sorted seldom.
        runs.append(np.sort(hashes))
        while len(runs) > 1 and len(runs[-2]) < 2 * len(runs[-1]):
            runs.append(np.sort(np.concatenate([runs.pop(), runs.pop()])))
        return pl.Series(again)


def _documents(lines: pl.DataFrame) -> pl.Series:
    kept = lines.filter(_reason.is_null()).group_by("document", maintain_order=True)
    texts = kept.agg(_text.str.join("\n"))["text"]
    return texts.filter(texts.str.contains(r"\S"))


# What makes a line junk. Each rule is a Polars expression over the column `text`.

# UTF-8 read as Windows-1252 or Latin-1: a lead byte, then what continuation bytes turn into.
_TAIL = r"[\x{80}-\x{BF}€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_MOJIBAKE = rf"Ã[\x{{80}}-\x{{BF}}]|â€|[à-ï]{_TAIL}{{2}}.?[à-ï]{_TAIL}|(?:[Â-ß]{_TAIL}){{2}}"
_TAGS = (
    "a|b|i|p|u|div|span|li|ul|ol|td|tr|th|table|tbody|h[1-6]|em|strong|font|small|sup|sub|center|"
    "script|style|html|head|body|title|form|button|label|option|nav|footer|header|section|article|"
    "iframe|blockquote|ref|nowiki|gallery"
)
_MARKUP = (
    rf"(?i)</(?:{_TAGS})>|<(?:br|hr) ?/?>|<[a-z][\w:]*(?:\s+[\w:-]+=(?:\"[^\"]*\"|'[^']*'))+\s*/?>"
    r"|<!--|<!doctype|<\?xml|<(?:html|body|div|table|script)>|\[/(?:url|img|quote|b)\]"
    r"|&(?:nbsp|amp|quot|lt|gt|#\d+|#x[0-9a-f]+);"
    r"|\{\{[^{}]*\|[^{}]*\}\}|\{\{\p{L}{4}[^{}]*\}\}|\[\[\p{L}[^\[\]]{3,}\]\]|^\{\||^==+[^=]+==+$"
    r"|\{\s*[a-z-]+\s*:\s*[^;{}]+;[^{}]*\}"
)
_STOCK_PHRASES = (
    r"(?i)all rights reserved|©\s*(?:19|20)\d\d|copyright\s*(?:©|\(c\)|(?:19|20)\d\d)|lorem ipsum"
    r"|(?:uses?|accept(?: all)?) cookies|cookie (?:policy|settings)|enable javascript"
    r"|privacy policy\W+terms|terms (?:of use|of service|(?:and|&) conditions)\W+privacy"
    r"|^\W*(?:click here|read more|share (?:this|on)|subscribe to our|sign up for our|follow us on"
    r"|skip to (?:main )?content|back to top|powered by|log ?in or|advertisement\W*$)"
    r"|सर्वाधिकार सुरक्षित|यहा[ंँ] क्लिक करें|^\W*(?:यह|ये) भी पढ़ें"
)
_MENU = r"^(?:\s*[\p{L}\p{M}][\p{L}\p{M} &]{2,24}\s[|»›>•·]\s){3,}[\p{L}\p{M} &]{2,25}$"
_LINKS_ONLY = r"^(?:\s*(?:https?://|www\.)\S+)+\s*$"
# What interface messages leave for a program to fill in: %PRODUCTNAME, $(ARG1), %1$S, { $count }.
_PLACEHOLDER = (
    r"%[A-Z_]*(?:NAME|VERSION)(?-u:\b)%?|\$\([A-Z]{3,}[\d!]*\)|%\d\$[sSd@]|\{ [-$][A-Za-z][\w-]* \}"
    r"|\{\{[\p{L}#](?:[^{}]|\{\{[^{}]*\}\}){3,}\}\}|[\[{<][A-Z]*PRODUCT[A-Z]*[\]}>]"
    r"|(?:% ?)?PRODUCT(?:NAME|VERSION)%?"  # as translators mistype it
)
# In Latin script these may as well be prose about programs. Shorter ones may be 18 %IGST or $ABCD$.
_PLACEHOLDER_IN_OTHER_SCRIPTS = (
    r"%(?:[A-Z][A-Z_]{4,}|PATH)\d*%?|%[sSd](?-u:\b)|\$[a-z_]{4,}\$|\$[A-Z_]{5,}\d*\$?"
    r"|\{ ?\$?[A-Za-z_-]{4,} ?\}|\[[A-Z_]{8,}\]|<[A-Z_]{4,}>|\$ARG\d"
)
_SYMBOL = r"[^\p{L}\p{M}\p{N}\s\u{200c}\u{200d}]"
_LETTERS = r"[\p{L}\p{M}]"


def _size(pattern: str) -> pl.Expr:
    """The bytes of the line that match."""
    return _text.str.len_bytes() - _text.str.replace_all(pattern, "").str.len_bytes()


def _is_formula() -> pl.Expr:
    operands = _text.str.count_matches(r"\b(?:\d+|[a-zA-Z\p{Greek}])\b")
    words = _text.str.count_matches(rf"{_LETTERS}{{5,}}")
    return _text.str.contains(r"[=≤≥≠≈∑∫√∈→]|\\[a-z]{2}") & (operands > words)


def broken_encoding() -> pl.Expr:
    return _text.str.contains(rf"\x{{FFFD}}|{_MOJIBAKE}|\?{{2,}} \?{{2,}} \?{{2,}}")


def markup() -> pl.Expr:
    return _text.str.contains(_MARKUP)


def without_placeholders(text: pl.Expr, language: str) -> pl.Expr:
    """The rest of the line stays: interface messages are most of some languages' text."""
    is_latin = set(scripts_of_language(language)) <= {"Latin"}
    one = _PLACEHOLDER if is_latin else f"{_PLACEHOLDER_IN_OTHER_SCRIPTS}|{_PLACEHOLDER}"
    some = f"(?:{one})(?: ?(?:{one}))*"
    bare = text.str.replace_all(rf"^{some} ?| {some}(\s|$|\p{{P}})|{some}", "$1")
    return pl.when(text.str.contains(r"\\[a-z]{2,}\{|[_^]\{")).then(text).otherwise(bare)  # LaTeX


def boilerplate() -> pl.Expr:
    stock = _text.str.contains(_STOCK_PHRASES) & (_text.str.len_chars() < 250)
    return stock | _text.str.contains(_MENU) | _text.str.contains(_LINKS_ONLY)


def symbol_run() -> pl.Expr:
    symbols, others = (_text.str.count_matches(p) for p in (_SYMBOL, r"[\p{L}\p{M}\p{N}]"))
    mostly = (symbols >= 6) & (symbols > 2 * others) & ~_is_formula()
    return mostly | _text.str.contains(rf"{_SYMBOL}{{12}}") & ~_is_formula()


def wrong_script(language: str, min_share: float) -> pl.Expr:
    """By bytes, which weighs an Indic or Han letter as about three Latin ones."""
    scripts = "".join(rf"\p{{{name.replace(' ', '_')}}}" for name in scripts_of_language(language))
    if not scripts:
        return pl.lit(False)
    own = _size(rf"[{_LETTERS}&&[{scripts}]]+")
    foreign = _size(rf"[{_LETTERS}--[{scripts}\p{{Inherited}}\p{{Common}}]]{{2,}}")
    return (foreign >= 12) & (own < min_share * (own + foreign)) & ~_is_formula()


# Short lines and close calls are kept: a wrong drop costs a thin language more than a stray line.
MIN_LETTERS = 30
MAX_OWN_PROBABILITY = 0.1


class _LanguageIdentifier:
    """Tells apart languages that share a script, with py3langid."""

    def __init__(self, model: Any) -> None:
        self._model, self._lock = model, threading.Lock()
        self._codes = {name: language_code(name) or "" for name in model.nb_classes}

    def _classes(self, language: str) -> tuple[list[str], list[str]]:
        """The model's names for the language, and for all that share its script."""
        script = language.partition("_")[2]
        own = [name for name, code in self._codes.items() if code == language]
        return own, [n for n, code in self._codes.items() if script and code.endswith(f"_{script}")]

    def applies_to(self, language: str) -> bool:
        own, rivals = self._classes(language)
        if rivals and not own:
            notify(f"The language identifier does not know {language}, so it was not applied.")
        return bool(own) and len(rivals) > len(own)

    def foreign(self, lines: pl.Series, language: str) -> pl.Series:
        """Which lines are surely not in the language."""
        own, rivals = self._classes(language)
        with self._lock:
            self._model.set_languages(rivals)
            chances = [sum(p for n, p in self._model.rank(line) if n in own) for line in lines]
        long = lines.str.count_matches(r"[\p{L}\p{M}]") >= MIN_LETTERS
        return long & (pl.Series(chances, dtype=pl.Float64) < MAX_OWN_PROBABILITY)


@cache
def load_identifier() -> _LanguageIdentifier:
    require("langid", "py3langid")
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return _LanguageIdentifier(LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True))
