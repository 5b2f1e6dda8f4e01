"""`curate`: normalise the text, and drop lines for a stated reason."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from mutant_nb.corpus import junk
from mutant_nb.corpus.corpus import Corpus, batches, total_bytes
from mutant_nb.corpus.identify import Identifier, load_identifier
from mutant_nb.corpus.languages import CODE
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import CorpusError, SettingError, check_name, notify
from mutant_nb.progress import progress

# A line gets the first of these that applies.
REASONS = (
    "broken_encoding",
    "markup",
    "boilerplate",
    "symbol_run",
    "wrong_script",
    "wrong_language",
    "duplicate",
)
# Shorter lines recur by nature in a longer document: a refrain, a heading, `#### 12`.
MIN_DUPLICATE_LINE = 30
_INVISIBLE = r"[\x00-\x08\x0e-\x1f\x7f\u{ad}\u{feff}]"

_text, _reason = pl.col("text"), pl.col("reason")


def curate(
    corpus: Source,
    *,
    normalizer: str = "nfc",
    min_script_share: float = 0.25,
    language_id: bool = False,
    keep: Iterable[str] = (),
) -> tuple[Corpus, pl.DataFrame]:
    """The curated corpus, and a table of the dropped lines with the reason for each.

    `keep` names reasons not to drop for. `language_id` also tells apart languages of one script.
    """
    keep = [keep] if isinstance(keep, str) else list(keep)
    check_curation(normalizer=normalizer, min_script_share=min_script_share, keep=keep)
    identifier = load_identifier() if language_id and "wrong_language" not in keep else None
    corpus = as_corpus(corpus)
    kept, dropped = {}, []
    with progress("Curating", total_bytes(corpus.to_polars()["text"]), "B") as bar:
        for language in corpus.languages:
            rules = {k: v for k, v in _rules(language, min_script_share).items() if k not in keep}
            parts, start = [], 0
            for batch in list(batches(corpus.texts(language))) or [corpus.texts(language)]:
                parts.append(_judged(_lines(batch, start, language), rules, normalizer))
                if identifier:
                    parts[-1] = _identified(parts[-1], language, identifier)
                start += len(batch)
                bar.update(total_bytes(batch))
            lines = pl.concat(parts)
            if "duplicate" not in keep:
                lines = _with_duplicates(lines, language)
            kept[language] = _documents(lines)
            gone = lines.drop_nulls("reason")
            dropped.append(
                gone.select(
                    pl.lit(language).alias("language"), "document", "line", "reason", text="given"
                )
            )
            if gone.height > max(10, lines.height / 2):
                notify(
                    f"Curation dropped {gone.height:,} of {lines.height:,} lines of {language}, "
                    f"mostly as {gone['reason'].mode().min()!s}. Check its label, or pass keep=."
                )
    table = pl.concat(dropped)
    if not any(map(len, kept.values())):
        reasons = ", ".join(table["reason"].unique().sort())
        raise CorpusError(f"{corpus.name}: curation drops every line ({reasons}). Pass keep=.")
    return replace(corpus, _documents=kept, parallel=corpus.parallel and table.is_empty()), table


def check_curation(**options: Any) -> None:
    for name in options:
        check_name("curation option", name, curate.__kwdefaults__ or {})
    check_name("normalizer", options.get("normalizer", "nfc"), ["none", "nfc", "nfd", "nfkc"])
    share = options.get("min_script_share", 0)
    if not isinstance(share, int | float) or not 0 <= share <= 1:
        raise SettingError(f"min_script_share must be from 0 to 1; got {share!r}.")
    keep = options.get("keep", ())
    for reason in [keep] if isinstance(keep, str) else keep:
        check_name("reason", reason, REASONS)


def _rules(language: str, min_script_share: float) -> dict[str, pl.Expr]:
    if language == CODE:  # tags, notices and rulers are what code is made of
        return {"broken_encoding": _text.str.count_matches("\ufffd") > 2}
    prose = ~_text.str.contains(r"^(?:\t|    |>>> )")  # indented lines are quoted code
    return {
        "broken_encoding": junk.broken_encoding(),
        "markup": junk.markup(),
        "boilerplate": junk.boilerplate(),
        "symbol_run": junk.symbol_run() & prose,
        "wrong_script": junk.wrong_script(language, min_script_share) & prose,
    }


def _lines(texts: pl.Series, start: int, language: str) -> pl.DataFrame:
    """Numbered from 1. A source file is judged whole, so that no program loses a line."""
    table = texts.to_frame().with_row_index("document", start + 1)
    if language != CODE:
        table = table.with_columns(_text.str.split("\n")).explode("text")
    line = pl.int_range(1, pl.len() + 1).over("document")
    return table.with_columns(pl.col("document").cast(pl.Int64), line=line, given=_text)


def _judged(lines: pl.DataFrame, rules: dict[str, pl.Expr], normalizer: str) -> pl.DataFrame:
    reasons = [pl.when(rule).then(pl.lit(name)) for name, rule in rules.items()]
    clean = _text.str.replace_all(_INVISIBLE, "")
    if normalizer != "none":
        clean = clean.str.normalize(normalizer.upper())  # type: ignore[arg-type]
    # The rules see the line as given: NFKC would disguise mojibake.
    return lines.with_columns(reason=pl.coalesce(*reasons, pl.lit(None, pl.String)), text=clean)


def _identified(lines: pl.DataFrame, language: str, identifier: Identifier) -> pl.DataFrame:
    foreign = pl.when(identifier(lines["text"], language)).then(pl.lit("wrong_language"))
    return lines.with_columns(reason=_reason.fill_null(foreign))


def _with_duplicates(lines: pl.DataFrame, language: str) -> pl.DataFrame:
    """Later copies of a document or a long line, whatever their case, spacing and last stop."""
    folded = _text.str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars(" .।۔!?")
    lines = lines.with_columns(key=_text if language == CODE else folded)
    key = pl.col("key")
    whole = lines.group_by("document", maintain_order=True).agg(key.str.join("\n"))
    copies = whole.filter(~key.is_first_distinct())["document"].to_list()
    long = (key.str.len_chars() >= MIN_DUPLICATE_LINE) & ~_text.str.contains(r"^\s")
    again = pl.col("document").is_in(copies) | (long & ~key.is_first_distinct())
    duplicate = pl.when(again & _text.str.contains(r"\S")).then(pl.lit("duplicate"))
    return lines.with_columns(reason=_reason.fill_null(duplicate))


def _documents(lines: pl.DataFrame) -> pl.Series:
    kept = lines.filter(_reason.is_null()).group_by("document", maintain_order=True)
    texts = kept.agg(_text.str.join("\n"))["text"]
    return texts.filter(texts.str.contains(r"\S"))
