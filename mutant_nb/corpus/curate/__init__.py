"""`curate`: normalise the text, and drop lines for a stated reason."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Corpus, streamed
from mutant_nb.corpus.curate import junk
from mutant_nb.corpus.curate.identify import load_identifier
from mutant_nb.corpus.languages import CODE
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.scripts import MIN_SCRIPT_SHARE, main_scripts, script_code
from mutant_nb.corpus.shards import compacted, gather, total_bytes
from mutant_nb.errors import CorpusError, SettingError, check_name, notify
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
        shards = gather((code, texts) for code in corpus.languages for texts in kept(code))
    table = pl.concat(dropped)
    if not any(shards.values()):
        reasons = ", ".join(table["reason"].unique().sort())
        raise CorpusError(f"{corpus.name}: curation drops every line ({reasons}). Pass keep=.")
    shards = {code: shards.get(code, []) for code in corpus.languages}
    return replace(corpus, _shards=shards, parallel=corpus.parallel and table.is_empty()), table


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
        raise SettingError(f"min_script_share must be from 0 to 1; got {share!r}.")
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
            bare = pl.when(_PROSE).then(junk.without_placeholders(clean, self.language))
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
            "broken_encoding": junk.broken_encoding(),
            "markup": junk.markup(),
            "boilerplate": junk.boilerplate(),
            "symbol_run": junk.symbol_run() & _PROSE,
            "wrong_script": junk.wrong_script(self.language, self.min_script_share) & _PROSE,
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
