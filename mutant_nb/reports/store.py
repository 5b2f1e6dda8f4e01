"""What a report stores: the counts that its notebooks read, their scores, and its experiments."""

import ast
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import altair as alt
import polars as pl
import regex
from IPython.core.getipython import get_ipython
from IPython.display import HTML

from mutant_nb.charts import style
from mutant_nb.charts.cuts import Cluster, Segmentation, clusters, side_by_side
from mutant_nb.charts.style import draw_offline
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.languages import choose_languages, language_name
from mutant_nb.corpus.starter import sample_sentence
from mutant_nb.errors import InputError, check_format, check_name
from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.catalogue import described
from mutant_nb.metrics.compare import verdicts
from mutant_nb.metrics.evaluate import score
from mutant_nb.metrics.rank import without_vocabulary
from mutant_nb.metrics.tally import Counts, joined
from mutant_nb.reports.markup import say
from mutant_nb.reports.older import counts_of_format_1
from mutant_nb.results import FORMAT_VERSION, KEY, SCHEMA, load_results, save_tables, with_evidence
from mutant_nb.runtime import cache
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.delimited import unguarded
from mutant_nb.runtime.files import (
    PathLike,
    bundled,
    digest,
    file_name,
    to_json,
    to_parquet,
    update_file,
)
from mutant_nb.runtime.outputs import destination, settle
from mutant_nb.runtime.text import refuse_pointer
from mutant_nb.tokenizer.save import json_table
from mutant_nb.tokenizer.tokenizer import Tokenizer

# A report's `details/`: the counts that its notebooks read, and the scores that they write.


REPORT_FORMAT = 3
EXAMPLE_GRAPHEMES = 110
#: The files of `Counts`, in order.
_COUNTS = ("tallies", "token_counts", "boundaries", "sources", "passages")
DETAILS = (*(f"details/{name}.parquet" for name in _COUNTS), "details/report.json")


def save_details(
    folder: Path,
    counts: Counts,
    tokenizers: Sequence[Tokenizer],
    trained: int,
    examples: Mapping[str, str],
    **facts: object,
) -> None:
    """The first `trained` of the tokenizers were made for this report."""
    for name, table in zip(DETAILS[:-1], vars(counts).values(), strict=True):
        update_file(folder / name, to_parquet(table))
    entries = [
        {"name": t.name, "vocab_size": t.vocab_size, "trained": n < trained, "recipe": t.recipe}
        for n, t in enumerate(tokenizers)
    ]
    summary = {"format_version": REPORT_FORMAT, **facts, "tokenizers": entries}
    summary["examples"] = {
        language: {t.name: list(map(asdict, clusters(t.tokens(text)))) for t in tokenizers}
        for language, text in examples.items()
    }
    update_file(folder / DETAILS[-1], to_json(summary))


def example_texts(tests: Sequence[Corpus], quote: bool) -> dict[str, str]:
    """For each language, the start of a public passage, or of the user's own median document."""
    found: dict[str, str] = {}
    for test in tests:
        for language in test.languages:
            if language in found or (texts := test.texts(language)).is_empty():
                continue
            median = texts[texts.str.len_bytes().arg_sort()[len(texts) // 2]]
            if text := median if quote else sample_sentence(language):
                found[language] = "".join(regex.findall(r"\X", text[:2000])[:EXAMPLE_GRAPHEMES])
    return found


def scores_path(folder: Path, language: str) -> Path:
    return folder / "details" / "languages" / f"{file_name(language)}.parquet"


def averages_path(folder: Path, tokenizer: str) -> Path:
    return folder / "details" / "tokenizers" / f"{file_name(tokenizer)}.parquet"


def verdicts_among(
    results: pl.DataFrame, trained_on: list[str], metrics: Iterable[str]
) -> pl.DataFrame:
    """A report's verdicts: every two tokenizers, in every language and on average.

    Every page asks for the same ones, so they are kept in the cache. Averages have no `dataset`.
    """
    rows = results.remove(pl.col("tokenizer").is_in(without_vocabulary(results))).select(*SCHEMA)

    def judged(scores: pl.DataFrame, counted: pl.DataFrame) -> dict[str, bytes]:
        return {"verdicts": to_parquet(verdicts(described(scores), described(counted)))}

    found = []
    for metric in dict.fromkeys(metrics) or [""]:
        scores = rows.filter(metric=metric)
        counted = averaged(scores, trained_on).with_columns(dataset=pl.lit(""))
        scores, counted = scores.sort(KEY), counted.sort(KEY)
        key = digest(cache.code_hash("metrics"), scores.write_csv(), counted.write_csv())
        found.append(pl.read_parquet(cache.once(key, partial(judged, scores, counted))["verdicts"]))
    return pl.concat(found)


class StoredReport:
    """Open one with `load_report`."""

    language_name = staticmethod(language_name)

    def __init__(self, folder: Path) -> None:
        settle(folder)
        self.folder, self.summary = folder, json_table(path := folder / DETAILS[-1])
        if self.summary:
            check_format(path, self.summary.get("format_version"), REPORT_FORMAT)
        try:
            self.baseline: str = self.summary["baseline"]
            self.is_starter: bool = self.summary["starter"]
            self._entries = {entry["name"]: entry for entry in self.summary["tokenizers"]}
        except (KeyError, TypeError):
            raise InputError(
                f"{folder}: holds no report. Write one with `mutant-nb report --out {folder}`."
            ) from None

    @property
    def tokenizers(self) -> pl.DataFrame:
        """Each tokenizer's size, and whether this report trained it."""
        return pl.DataFrame(
            {"tokenizer": name, "vocab_size": entry["vocab_size"], "trained_here": entry["trained"]}
            for name, entry in self._entries.items()
        )

    def settings(self, tokenizer: str) -> dict[str, Any]:
        """How a tokenizer was trained; empty if it comes from elsewhere."""
        check_name("tokenizer", tokenizer, self._entries)
        return dict(self._entries[tokenizer]["recipe"].get("settings", {}))

    def audit(self, tokenizer: str) -> dict[str, pl.DataFrame]:
        """The tables of `mn.audit`, by name. There are none in an older report."""
        stored = self.summary.get("audits", {}).get(tokenizer, {})
        return {name: pl.DataFrame(columns) for name, columns in stored.items()}

    @property
    def trained_on(self) -> list[str]:
        """The languages that this report trained its tokenizers on."""
        own = (self.settings(name) for name, entry in self._entries.items() if entry["trained"])
        return sorted({code for settings in own for code in settings.get("languages", ())})

    @property
    def colours(self) -> alt.Scale:
        """Each tokenizer has the same one on every page."""
        return style.marks(self.tokenizers, list(self._entries))[0]

    @cached_property
    def results(self) -> pl.DataFrame:
        return load_results(self.folder / "results.parquet")

    @cached_property
    def _tables(self) -> list[pl.LazyFrame]:
        def scan(name: str) -> pl.LazyFrame:
            refuse_pointer(path := self.folder / "details" / f"{name}.parquet")
            return pl.scan_parquet(path, glob=False)

        if self.summary["format_version"] == 1:
            tallies, used = (scan(name).collect() for name in _COUNTS[:2])
            counts = counts_of_format_1(tallies, used, self.results, self.tokenizers, self.baseline)
            return [table.lazy() for table in vars(counts).values()]
        if self.summary["format_version"] == 2:
            return [*map(scan, _COUNTS[:-1]), joined([]).passages.lazy()]
        return list(map(scan, _COUNTS))

    @cached_property
    def sources(self) -> pl.DataFrame:
        return self._tables[_COUNTS.index("sources")].collect()

    def language_code(self, name: object) -> str:
        # papermill reads `-p language nan` as a number.
        return choose_languages(str(name), self.sources["language"].unique().sort())[0]

    def counts(self, language: object = None, tokenizer: str | None = None) -> Counts:
        """What `tally` gave, for all languages and tokenizers or for one."""
        keys = {"language": language and self.language_code(language), "tokenizer": tokenizer}
        wanted = {key: value for key, value in keys.items() if value is not None}
        return Counts(*(table.filter(True, **wanted).collect() for table in self._tables))

    @cached_property
    def scores(self) -> pl.DataFrame:
        """What `language.ipynb` computed for each language, in the order of the test sets."""
        if self.summary["format_version"] == 1:
            found = score(self.counts())
        else:
            paths = [scores_path(self.folder, code) for code in self.sources["language"].unique()]
            for path in paths:
                refuse_pointer(path)
            parts = [pl.read_parquet(path.read_bytes()) for path in paths if path.is_file()]
            found = with_evidence(pl.concat(parts, how="diagonal_relaxed"))
        order = [
            pl.col(key).cast(pl.Enum(self.sources[key].unique(maintain_order=True)))
            for key in ("dataset", "tokenizer")
        ]
        return found.sort(*order, "language", maintain_order=True)

    def verdicts(self, metrics: Iterable[str], scores: pl.DataFrame | None = None) -> pl.DataFrame:
        """Those of the whole report. Any `scores` stand in for what it has in their language."""
        rows = self.results
        if scores is not None:
            is_replaced = pl.col("language").is_in(scores["language"].unique().to_list())
            rows = pl.concat([rows.remove(is_replaced), scores.select(*SCHEMA)])
            order = pl.Enum(self.sources["dataset"].unique(maintain_order=True))
            rows = rows.sort(pl.col("dataset").cast(order), maintain_order=True)
        return verdicts_among(rows, self.trained_on, metrics)

    def examples(self, language: str | None = None, tokenizer: str | None = None) -> HTML:
        """One language's example under each tokenizer, or one tokenizer's in each language."""
        stored = self.summary["examples"]
        named = sorted((language_name(code), code) for code in stored)
        rows = stored.get(language, {}) if language else {n: stored[c][tokenizer] for n, c in named}
        cuts = {
            label: Segmentation.from_clusters([Cluster(**cluster) for cluster in found])
            for label, found in rows.items()
        }
        if not cuts:
            return say("There is no public sample of this text. Pass --quote to show your own.")
        return HTML(side_by_side(cuts))  # type: ignore[no-untyped-call]


# The runs that a dashboard draws on: a report, and the experiments in its folder.


_PAPERMILL = "papermill {notebook}.ipynb run.ipynb -p data DATA -p out OUT/{kind}"
#: Each kind's title and command. Its results lie in a folder whose name starts with the kind.
KINDS = {
    "report": ("Report", "mutant-nb report --data DATA --out OUT"),
    **{
        kind: (title, _PAPERMILL.format(notebook=kind.replace("-", "_"), kind=kind))
        for kind, title in {
            "benchmark": "Algorithm benchmark",
            "proxy-lm": "Proxy LM",
            "ladder": "Ladder of proxy models",
            "swap": "GPT-2 swap",
            "replacement": "Tokenizer replacement",
        }.items()
    },
    "inference": ("Serving speed", _PAPERMILL.format(notebook="replacement", kind="replacement")),
}
AVERAGES, MIXES = "averages.parquet", "mixes.csv"
_MIX_SCHEMA = pl.Schema(
    {"tokenizer": pl.String(), "language": pl.String(), "trained_here": pl.Boolean()}
)


@dataclass(frozen=True, eq=False)
class Run:
    kind: str
    name: str
    results: pl.DataFrame
    #: Columns `tokenizer`, `language` and `trained_here`, for those whose training text is known.
    mixes: pl.DataFrame
    _folder: Path
    _slots: Mapping[str, int]

    @property
    def title(self) -> str:
        usual = KINDS[self.kind][0]
        return usual if self.name.partition("/")[0] in KINDS else f"{usual} ({self.name})"

    @property
    def trained_on(self) -> list[str]:
        return self.mixes.filter("trained_here")["language"].unique().sort().to_list()

    @cached_property
    def averages(self) -> pl.DataFrame:
        """What the run's notebooks stored. The first release stored counts at most."""
        if not (path := self._folder / AVERAGES).is_file():
            if self.kind == "report":
                rows = StoredReport(self._folder).scores
            else:
                rows = described(self.results)
            return macro_average(averaged(rows, self.trained_on))
        refuse_pointer(path)
        table = pl.read_parquet(path.read_bytes())
        check_format(path, table["format_version"].max(), FORMAT_VERSION)
        return table.drop("format_version")

    def verdicts(self, metrics: Iterable[str]) -> pl.DataFrame:
        return verdicts_among(self.results, self.trained_on, metrics)

    @property
    def marks(self) -> style.Marks:
        """Colours and shapes, which a tokenizer keeps from run to run."""
        with self.using_marks():
            return style.marks(self.results)

    def using_marks(self) -> AbstractContextManager[None]:
        """Within this block, `mn.charts` draws with those colours and shapes."""
        return style.using_slots(self._slots)


def run_files(folder: Path) -> dict[Path, tuple[str, str]]:
    """Each results file under a report's folder, with its kind and name."""
    found = {folder / f"{stem}.parquet": ("report", "report") for stem in ("results", "report")}
    for kind in list(KINDS)[1:]:
        for inner in sorted(destination(folder).glob(f"{kind}*")):
            found[inner / "results.parquet"] = kind, inner.name
            found[inner / "inference.parquet"] = "inference", f"{inner.name}/inference"
    return {path: names for path, names in found.items() if path.is_file()}


def load_runs(folder: Path) -> list[Run]:
    files = run_files(folder)
    tables = {path: load_results(path) for path in files}
    slots = style.shared_slots(table["tokenizer"] for table in tables.values())
    return [
        Run(*files[path], table, _read_mixes(path.with_name(MIXES)), path.parent, slots)
        for path, table in tables.items()
    ]


def _read_mixes(path: Path) -> pl.DataFrame:
    if not path.is_file():
        return _MIX_SCHEMA.to_frame()
    refuse_pointer(path)
    try:
        mixes = pl.read_csv(path.read_bytes(), schema_overrides=_MIX_SCHEMA).select(*_MIX_SCHEMA)
    except pl.exceptions.PolarsError:
        raise InputError(f"{path}: damaged. Remove it, or run that set again.") from None
    return unguarded(mixes)


def mix_table(rows: Iterable[tuple[str, str, bool]]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), _MIX_SCHEMA, orient="row")


def save_run(
    folder: Path, scores: pl.DataFrame, averages: pl.DataFrame, trained_on: Iterable[str]
) -> None:
    """Write what a dashboard needs of tokenizers that were all trained on these languages."""
    names = scores["tokenizer"].unique(maintain_order=True)
    mixes = mix_table((name, code, True) for code in trained_on for name in names)
    results = scores.select(*SCHEMA, pl.col("^vocab_size$"))
    save_tables(folder, {"results.parquet": results, AVERAGES: averages, MIXES: mixes})


# The first steps of every report notebook.


REFERENCE_FOLDER = bundled("reports", "reference")


def check_parameters() -> None:
    """Refuse a parameter that papermill injected and the notebook lacks; papermill only warns.

    The valid names are those of the parameters cell, which comes just before papermill's own.
    """
    shell = get_ipython()
    for declared, injected in pairwise(shell.user_ns["In"] if shell else []):
        if injected.startswith("# Parameters\n") and declared:
            for name in assigned(injected):
                check_name("notebook parameter", name, assigned(declared))


def assigned(cell: str) -> list[str]:
    nodes = ast.walk(ast.parse(cell))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def load_report(folder: PathLike = "") -> StoredReport:
    """Open what `mutant-nb report` wrote. With no folder, measure the default data now."""
    draw_offline()
    alt.data_transformers.disable_max_rows()  # a report may have hundreds of languages
    if folder != "":
        return StoredReport(Path(str(folder)).expanduser())
    from mutant_nb.reports.build import (
        Request,
        build_report,  # loads papermill
    )

    out = cached("reports", digest(os.environ.get("MUTANT_NB_DATA", "")))
    build_report(Request(out, overwrite=True), pages=False)
    return StoredReport(out)
