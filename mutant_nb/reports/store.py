"""What a report stores, read and written: its counts, its scores, and the runs in its folder."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import altair as alt
import polars as pl
import regex
from IPython.display import HTML

from mutant_nb.charts import style
from mutant_nb.charts.cuts import Cluster, Segmentation, clusters, side_by_side
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.datasets import Data, training_folders
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.languages import choose_languages, language_name
from mutant_nb.corpus.read import read_sources
from mutant_nb.corpus.starter import sample_sentence
from mutant_nb.errors import InputError, check_format, check_name
from mutant_nb.metrics.audit import audit
from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.definitions import METRICS, described
from mutant_nb.metrics.evaluate import score
from mutant_nb.metrics.rank import verdicts_among
from mutant_nb.metrics.tally import KEYS, Counts, joined
from mutant_nb.reports.markup import say
from mutant_nb.reports.older import counts_of_format_1
from mutant_nb.results import (
    FORMAT_VERSION,
    SCHEMA,
    load_results,
    migrated,
    save_tables,
    write_table,
)
from mutant_nb.runtime.cache import code_hash, once
from mutant_nb.runtime.files import bundled, digest, file_name, to_json, to_parquet, update_file
from mutant_nb.runtime.outputs import destination, settle
from mutant_nb.runtime.tables import unguarded
from mutant_nb.runtime.text import refuse_pointer
from mutant_nb.tokenizer.save import json_table
from mutant_nb.tokenizer.tokenizer import Tokenizer

KIND = "report"  # of output, in the folder's manifest
REPORT_FORMAT = 3
EXAMPLE_GRAPHEMES = 110
#: The files of `Counts`, in order.
_COUNTS = ("tallies", "token_counts", "boundaries", "sources", "passages")
DETAILS = (*(f"details/{name}.parquet" for name in _COUNTS), "details/report.json")
RESULTS = ("results.csv", "results.parquet")
SCREENED = "predictability/results.parquet"
REFERENCE_FOLDER = bundled("reports", "reference")
_AUDITED_BYTES = 20_000_000  # of the training text, to see which sources use a token
_AUDIT_EXAMPLES = 8

_PAPERMILL = "papermill {notebook}.ipynb run.ipynb -p data DATA -p out OUT/{kind}"
#: Each kind's title and command. Its results lie in a folder whose name starts with the kind.
RUN_KINDS = {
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


def scores_path(folder: Path, language: str) -> Path:
    return folder / "details" / "languages" / f"{file_name(language)}.parquet"


def averages_path(folder: Path, tokenizer: str) -> Path:
    return folder / "details" / "tokenizers" / f"{file_name(tokenizer)}.parquet"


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
    def notices(self) -> list[str]:
        """What was pointed out while the text was read, trained on and counted."""
        return list(self.summary["notices"])

    @property
    def is_screened(self) -> bool:
        """Whether it has a bigram model's results for the tokenizers that it trained."""
        return (self.folder / SCREENED).is_file()

    @property
    def runs(self) -> list["Run"]:
        """The report itself, and the experiments that wrote into its folder."""
        return _load_runs(self.folder)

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

    def engines(self, tokenizer: str) -> list[str]:
        """Those that run it. An older report names none."""
        found = self.audit(tokenizer).get("engines")
        return [] if found is None else found.filter("runs")["engine"].to_list()

    @property
    def labels(self) -> dict[str, str]:
        """Each tokenizer's name with its size, as in `llama4, 202k`."""
        return {
            name: f"{name}, {size / 1000:.0f}k" if size >= 1000 else f"{name}, {size or 'no size'}"
            for name, size, _ in self.tokenizers.rows()
        }

    @staticmethod
    def page_of(language: str) -> str:
        return f"languages/{file_name(language)}.html"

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
            found = migrated(pl.concat(parts, how="diagonal_relaxed"))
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


@dataclass(frozen=True, eq=False)
class Run:
    """One table of results that a dashboard draws on: a report, or an experiment."""

    kind: str
    name: str
    results: pl.DataFrame
    #: Columns `tokenizer`, `language` and `trained_here`, for those whose training text is known.
    mixes: pl.DataFrame
    _folder: Path
    _slots: Mapping[str, int]

    @property
    def title(self) -> str:
        usual = RUN_KINDS[self.kind][0]
        return usual if self.name.partition("/")[0] in RUN_KINDS else f"{usual} ({self.name})"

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


def hashes_of_runs(folder: Path) -> list[object]:
    """They change with anything that a dashboard reads from this folder."""
    runs = _run_files(folder)
    paths = [path.with_name(name) for path in runs for name in (path.name, AVERAGES, MIXES)]
    return [*runs.values(), *(digest(path.read_bytes()) for path in paths if path.is_file())]


def _run_files(folder: Path) -> dict[Path, tuple[str, str]]:
    """Each results file under a report's folder, with its kind and name."""
    found = {folder / f"{stem}.parquet": ("report", "report") for stem in ("results", "report")}
    for kind in list(RUN_KINDS)[1:]:
        for inner in sorted(destination(folder).glob(f"{kind}*")):
            found[inner / "results.parquet"] = kind, inner.name
            found[inner / "inference.parquet"] = "inference", f"{inner.name}/inference"
    return {path: names for path, names in found.items() if path.is_file()}


def reference_runs() -> list[Run]:
    """The results that come with the package."""
    return _load_runs(REFERENCE_FOLDER)


def _load_runs(folder: Path) -> list[Run]:
    files = _run_files(folder)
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


def _mix_table(rows: Iterable[tuple[str, str, bool]]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), _MIX_SCHEMA, orient="row")


def save_run(
    folder: Path, scores: pl.DataFrame, averages: pl.DataFrame, trained_on: Iterable[str]
) -> None:
    """Write what a dashboard needs of tokenizers that were all trained on these languages."""
    names = scores["tokenizer"].unique(maintain_order=True)
    mixes = _mix_table((name, code, True) for code in trained_on for name in names)
    results = scores.select(*SCHEMA)
    save_tables(folder, {"results.parquet": results, AVERAGES: averages, MIXES: mixes})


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


def audit_tables(
    tokenizers: Sequence[Tokenizer], data: Data, options: ReadOptions
) -> dict[str, Any]:
    """Each tokenizer's audit, as the small tables that its page shows."""
    languages = sorted({code for test in data.tests for code in test.languages})
    sources = cache(partial(_sources, data, options))
    # The names of the files say which source a document is from.
    files = [str(path) for folder in training_folders(data.folders) for path in folder.rglob("*")]
    text = data.train and [data.train.fingerprint, sorted(files)]
    shared = [code_hash("tokenizer", "metrics", "reports"), languages, text]

    def tables(tokenizer: Tokenizer) -> Any:
        key = digest("audit", tokenizer.fingerprint, shared)
        return json.loads(
            once(key, partial(_audit_as_json, tokenizer, languages, sources))["tables"]
        )

    return {tokenizer.name: tables(tokenizer) for tokenizer in tokenizers if tokenizer.vocab_size}


def _sources(data: Data, options: ReadOptions) -> dict[str, Corpus] | None:
    """None unless some language has several."""
    if not data.train or not data.folders:
        return None
    one_in = 1 + data.train.size // _AUDITED_BYTES
    found = read_sources(training_folders(data.folders), options, data.train.languages, one_in)
    kept = {name: set(text.languages) & set(data.train.languages) for name, text in found.items()}
    found = {name: found[name].select(codes) for name, codes in kept.items() if codes}
    counts = Counter(code for corpus in found.values() for code in corpus.languages)
    return found if max(counts.values(), default=0) > 1 else None


def _audit_as_json(
    tokenizer: Tokenizer, languages: list[str], sources: Callable[[], dict[str, Corpus] | None]
) -> dict[str, bytes]:
    try:
        found = audit(tokenizer, languages=languages, sources=sources())
    except InputError:  # it cannot encode some of the training text
        found = audit(tokenizer, languages=languages)
    examples = {}
    for kind in found.summary["kind"]:
        tokens = found.tokens.filter(kind)["token"].str.replace_many({" ": "␣", "\n": "↵"})
        spread = tokens.gather_every(max(1, len(tokens) // _AUDIT_EXAMPLES)).head(_AUDIT_EXAMPLES)
        examples[kind.replace("_", " ")] = "  ".join(spread.str.head(30))
    tables = {name: getattr(found, name) for name in ("summary", "digits", "spellings", "letters")}
    tables["engines"] = tokenizer.engines.select("engine", "runs")
    tables["examples"] = pl.DataFrame({"kind": list(examples), "examples": list(examples.values())})
    return {"tables": to_json({n: t.to_dict(as_series=False) for n, t in tables.items()}).encode()}


def save_scores(report: StoredReport) -> None:
    """Join every language's scores as the results table, and list what each was trained on."""
    place = pl.col("metric").replace_strict(list(METRICS), range(len(METRICS)), default=999)
    rows = report.scores.sort(pl.struct(KEYS).rle_id(), place, maintain_order=True)
    for name in RESULTS:
        write_table(report.folder / name, rows.select(*SCHEMA))
    mixes = (
        (name, code, trained)
        for name, _, trained in report.tokenizers.rows()
        for code in report.settings(name).get("languages", ())
    )
    write_table(report.folder / MIXES, _mix_table(mixes))


def save_averages(report: StoredReport) -> None:
    """Join every tokenizer's averages. One whose notebook failed gets the package's own."""
    paths = [averages_path(report.folder, name) for name in report.tokenizers["tokenizer"]]
    parts = [pl.read_parquet(path.read_bytes()) for path in paths if path.exists()]
    rest = report.scores.remove(pl.col("tokenizer").is_in([part["tokenizer"][0] for part in parts]))
    parts.append(macro_average(averaged(rest, report.trained_on)))
    write_table(report.folder / AVERAGES, pl.concat(parts, how="diagonal_relaxed"))
