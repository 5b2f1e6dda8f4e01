"""`mutant-nb report`: train, count, run the notebooks in their order, and write the pages."""

import contextlib
import difflib
import functools
import json
import os
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
import vl_convert

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.datasets import Data, identifier_test, morph_test, open_data, training_folders
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.languages import language_name
from mutant_nb.corpus.read import read_sources
from mutant_nb.errors import (
    InputError,
    Notice,
    TrainingError,
    collected_notices,
    notify,
)
from mutant_nb.metrics.audit import audit
from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.catalogue import METRICS
from mutant_nb.metrics.documents import check_sizes
from mutant_nb.metrics.evaluate import score
from mutant_nb.metrics.tally import KEYS, Test, as_tests, check_aligned, count_all, has_premium
from mutant_nb.reports.execute import RENEW, Job, Kernels, Mask, Outcome
from mutant_nb.reports.pages import (
    DASHBOARD,
    GROUPS,
    REFERENCE,
    REFERENCE_PAGE,
    SCRIPT,
    Page,
    render,
)
from mutant_nb.reports.store import (
    AVERAGES,
    DETAILS,
    MIXES,
    REFERENCE_FOLDER,
    StoredReport,
    assigned,
    averages_path,
    example_texts,
    load_runs,
    mix_table,
    run_files,
    save_details,
    scores_path,
)
from mutant_nb.results import SCHEMA, write_table
from mutant_nb.runtime import cache, files
from mutant_nb.runtime.cache import code_hash, once
from mutant_nb.runtime.files import bundled, digest, file_name, to_json, update_file, write_file
from mutant_nb.runtime.outputs import carry_over, claim, intact, writing
from mutant_nb.tokenizer.baselines import BUNDLED, PREFIX
from mutant_nb.tokenizer.load import distinct_names, load, load_all
from mutant_nb.tokenizer.save import source_paths, tokenizer_paths
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.algorithms import ALGORITHMS
from mutant_nb.training.recipe import DEFAULT_ALGORITHM, Recipe, make_recipe, shared_settings
from mutant_nb.training.sweep import TRAINING_CODE

# What a report is asked for, and the text, algorithms and rivals that this comes to.


DEFAULT_ALGORITHMS = (DEFAULT_ALGORITHM, "mutant", "bpe_frequency", "unigram_lm")
DEFAULT_RIVALS = (*BUNDLED, "llama4", "llama3", "tekken", "xlm-r", "gpt2")
STARTER_VOCAB_SIZE = 16_384


@dataclass(frozen=True)
class Request:
    out: Path
    data: Path | list[Path] | None = None
    #: Algorithms replace the default ones to train; anything else replaces the default rivals.
    tokenizers: Sequence[str] = ()
    languages: list[str] | None = None
    vocab_size: int | None = None
    baseline: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    #: A folder whose notebooks replace the bundled ones of the same name, or add to them.
    notebooks: Path | None = None
    scheduler: str | None = None
    overwrite: bool = False
    #: Whether pages may show a line of the user's own text.
    quote: bool = False


@dataclass(frozen=True)
class Plan:
    data: Data
    tests: list[Test]
    recipes: list[Recipe]
    rivals: list[Tokenizer]


def plan(request: Request) -> Plan:
    """All checks precede training."""
    asked = list(dict.fromkeys(request.tokenizers))
    algorithms = [name for name in asked if name in ALGORITHMS] or list(DEFAULT_ALGORITHMS)
    usual = [name if name == request.baseline else PREFIX + name for name in DEFAULT_RIVALS]
    names = [name for name in asked if name not in ALGORITHMS] or usual
    if request.baseline and request.baseline not in (*algorithms, *names):
        (algorithms if request.baseline in ALGORITHMS else names).append(request.baseline)

    def recipes(size: int | None) -> list[Recipe]:
        return [make_recipe(shared_settings(name, vocab_size=size)) for name in algorithms]

    recipes(request.vocab_size)
    rivals = load_all(names, also_valid=ALGORITHMS)
    data = open_data(request.data, request.languages, request.options)
    for test in data.tests:
        check_sizes(test)
        if has_premium(test):
            check_aligned(test)
    tested = {code for test in data.tests for code in test.languages}
    with_lists = next((folder for folder in data.folders if (folder / "morph").is_dir()), None)
    morphs = morph_test(with_lists, tested, narrow=request.languages is not None)
    tests = as_tests([*data.tests, morphs, identifier_test(data)])
    if data.train is None:
        notify("There is no training text in these languages, so nothing was trained.")
        if not rivals:
            raise InputError("No tokenizer to evaluate. Name one with --tokenizer.")
        return Plan(data, tests, [], rivals)
    size = request.vocab_size or (None if data.folder else STARTER_VOCAB_SIZE)
    return Plan(data, tests, recipes(size), rivals)


def choose_baseline(asked: str | None, tokenizers: list[Tokenizer], trained: int) -> Tokenizer:
    """The one asked for, else Llama 4, else the first outside tokenizer, else plain BPE."""
    by_name = {tokenizer.name: tokenizer for tokenizer in tokenizers}
    if asked in by_name:
        return by_name[asked]
    if asked:
        own = [t for t in tokenizers[:trained] if t.recipe["settings"]["algorithm"] == asked]
        model = (own[0] if own else load(asked)).fingerprint
        if found := [tokenizer for tokenizer in tokenizers if tokenizer.fingerprint == model]:
            return found[0]
        raise InputError(f"The baseline {asked!r} is not among: {', '.join(by_name)}.")
    outside = [tokenizer.name for tokenizer in tokenizers[trained:] if not tokenizer.recipe]
    preferred = ["llama4", *outside, "bpe_frequency", *by_name]
    return next(by_name[name] for name in preferred if name in by_name)


# Which files a report writes, and which it reads.


KIND = "report"
_TABLES = ("results.csv", "results.parquet", f"{REFERENCE}.csv", AVERAGES, MIXES)


def _names(out: Path, pages: Iterable[Page]) -> list[str]:
    """The files that every report has, and those of these pages."""
    paths = [out / "details" / "comparisons.parquet"]  # of the first release
    for page in (DASHBOARD, REFERENCE_PAGE, *pages):
        made = {
            "train": tokenizer_paths(out / "trained" / page.subject),
            "language": [scores_path(out, page.subject)],
            "tokenizer": [averages_path(out, page.subject)],
        }
        paths += [out / page.html, out / page.executed, *made.get(page.kind, [])]
    return [*(path.relative_to(out).as_posix() for path in paths), *_TABLES, SCRIPT, *DETAILS]


def _inputs(request: Request) -> list[object]:
    rivals = map(source_paths, [*request.tokenizers, request.baseline])
    notebooks = request.notebooks.glob("*.ipynb") if request.notebooks else ()
    return [request.data or os.environ.get("MUTANT_NB_DATA"), *rivals, *notebooks]


def claim_report(request: Request, pages: Iterable[Page] = ()) -> None:
    claim(request.out, KIND, _names(request.out, pages), request.overwrite, _inputs(request))


def drafting(request: Request, pages: list[Page]) -> AbstractContextManager[Path]:
    """The draft that replaces the earlier report, and whatever is in the way of these pages."""
    out, inputs = request.out, _inputs(request)

    def replaced() -> list[str]:
        return [*_names(out, pages), *intact(out, KIND)]

    return writing(out, KIND, request.overwrite, inputs, replaced, resume=True)


# Each tokenizer's audit, as the small tables that its page shows.


_SAMPLE_BYTES = 20_000_000  # of the training text, to see which sources use a token
_EXAMPLES = 8


def audits(tokenizers: Sequence[Tokenizer], data: Data, options: ReadOptions) -> dict[str, Any]:
    languages = sorted({code for test in data.tests for code in test.languages})
    sources = functools.cache(functools.partial(_sources, data, options))
    text = data.train and [data.train.fingerprint, *map(sorted, data.train._files.values())]
    shared = [code_hash("metrics", "reports"), languages, text]

    def tables(tokenizer: Tokenizer) -> Any:
        key = digest("audit", tokenizer.fingerprint, shared)
        return json.loads(
            once(key, functools.partial(_tables, tokenizer, languages, sources))["tables"]
        )

    return {tokenizer.name: tables(tokenizer) for tokenizer in tokenizers if tokenizer.vocab_size}


def _sources(data: Data, options: ReadOptions) -> dict[str, Corpus] | None:
    """None unless some language has several."""
    if not data.train or not data.folders:
        return None
    one_in = 1 + data.train.size // _SAMPLE_BYTES
    found = read_sources(training_folders(data.folders), options, data.train.languages, one_in)
    kept = {name: set(text.languages) & set(data.train.languages) for name, text in found.items()}
    found = {name: found[name].select(codes) for name, codes in kept.items() if codes}
    counts = Counter(code for corpus in found.values() for code in corpus.languages)
    return found if max(counts.values(), default=0) > 1 else None


def _tables(
    tokenizer: Tokenizer, languages: list[str], sources: Callable[[], dict[str, Corpus] | None]
) -> dict[str, bytes]:
    try:
        found = audit(tokenizer, languages=languages, sources=sources())
    except InputError:  # it cannot encode some of the training text
        found = audit(tokenizer, languages=languages)
    examples = {}
    for kind in found.summary["kind"]:
        tokens = found.tokens.filter(kind)["token"].str.replace_many({" ": "␣", "\n": "↵"})
        spread = tokens.gather_every(max(1, len(tokens) // _EXAMPLES)).head(_EXAMPLES)
        examples[kind.replace("_", " ")] = "  ".join(spread.str.head(30))
    tables = {name: getattr(found, name) for name in ("summary", "digits", "spellings", "letters")}
    tables["examples"] = pl.DataFrame({"kind": list(examples), "examples": list(examples.values())})
    return {"tables": to_json({n: t.to_dict(as_series=False) for n, t in tables.items()}).encode()}


# Run those notebooks of a report whose inputs changed, and keep what they make.


STAMP = "mutant_nb"  # an entry of an executed notebook's metadata


@dataclass(frozen=True)
class Step:
    page: Page
    source: Path
    parameters: Mapping[str, object]
    #: All else that decides what the notebook shows and makes, as JSON values.
    inputs: object
    #: The file or folder that it makes.
    product: Path | None = None
    #: The parameter that says where to write a file, which becomes the product once it is whole.
    writes_to: str | None = None


@dataclass
class Steps:
    out: Path
    #: Takes this machine's paths out of whatever is stored.
    masked: Mask
    pages: list[Page] = field(default_factory=list)
    failures: dict[Page, str] = field(default_factory=dict)
    ran: int = 0

    def run(self, steps: Sequence[Step], kernels: Kernels, doing: str, local: bool = False) -> None:
        self.pages += [step.page for step in steps]
        stale = [step for step in steps if not self._is_current(step)]
        for index, outcome in kernels.run(list(map(self._job, stale)), doing, local):
            self._keep(stale[index], outcome)
        texts = "".join((self.out / step.page.executed).read_text("utf-8") for step in steps)
        for message in dict.fromkeys(re.findall(r': Notice: (.*?)\\n"', texts)):
            notify(json.loads(f'"{message}"'))

    def compute(self, steps: Sequence[Step], kernels: Kernels, doing: str) -> None:
        """Make these steps' products, and no pages. Each notebook stops once it has written."""
        keys = [digest(s.source.read_bytes(), s.inputs, s.parameters) for s in steps]
        made = dict(zip(keys, map(cache.recall, keys), strict=True))
        stale = [(step, key) for step, key in zip(steps, keys, strict=True) if not made[key]]
        jobs = [replace(self._job(step), until=step.writes_to) for step, _ in stale]
        for index, outcome in kernels.run(jobs, doing):
            step, key = stale[index]
            if self._draft(step).exists():
                made[key] = files = {"product": self._draft(step).read_bytes()}
                cache.keep(key, files)
                self._draft(step).unlink()
            else:
                self.pages.append(step.page)
                self._keep(step, outcome)
        for step, found in zip(steps, made.values(), strict=True):
            if step.product and found:
                update_file(step.product, found["product"])

    def _job(self, step: Step) -> Job:
        self._draft(step).unlink(missing_ok=True)
        if step.product and step.product.is_dir():
            shutil.rmtree(step.product)
        # Paths are relative to the executed notebook, so a report can be moved and shared.
        target = {step.writes_to: self._draft(step).name} if step.writes_to else {}
        return Job(step.source, {**step.parameters, **target})

    def _keep(self, step: Step, outcome: Outcome) -> None:
        failure = outcome.failure
        if step.product and step.writes_to:
            step.product.parent.mkdir(parents=True, exist_ok=True)
            step.product.unlink(missing_ok=True)
            if self._draft(step).exists():
                self._draft(step).replace(step.product)
            elif not failure:
                failure = f"It wrote nothing to {step.writes_to}. Restore the cell that does."
        if failure:
            self.failures[step.page] = failure
        notebook = self.masked(json.loads(outcome.notebook or '{"cells": [], "metadata": {}}'))
        notebook["metadata"][STAMP] = "failed" if failure else self._stamp(step, notebook)
        write_file(self.out / step.page.executed, json.dumps(notebook, indent=1))
        self.ran += 1

    def _draft(self, step: Step) -> Path:
        executed = self.out / step.page.executed
        return executed.with_name(f".{executed.stem}.parquet")

    def _is_current(self, step: Step) -> bool:
        notebook = read_notebook(self.out / step.page.executed)
        return bool(notebook["metadata"].get(STAMP) == self._stamp(step, notebook))

    def _stamp(self, step: Step, notebook: dict[str, Any]) -> str:
        made = [step.product, *sorted(step.product.glob("[!.]*.json"))] if step.product else []
        products = [digest(path.read_bytes()) for path in made if path.is_file()]
        return digest(step.source.read_bytes(), step.inputs, notebook["cells"], products)


def read_notebook(path: Path) -> dict[str, Any]:
    """Its cells and metadata, which are empty if it is absent or damaged."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        notebook = json.loads(path.read_bytes())
        cells = [{**cell, "source": cell["source"]} for cell in notebook["cells"]]
        return {"cells": cells, "metadata": {**notebook["metadata"]}}
    return {"cells": [], "metadata": {}}


def declared_parameters(path: Path) -> set[str]:
    cells = read_notebook(path)["cells"]
    sources = ("".join(c["source"]) for c in cells if "parameters" in c["metadata"].get("tags", ()))
    with contextlib.suppress(SyntaxError):  # running the notebook will say where
        return set(assigned("\n".join(sources)))
    return set()


# Write a report's pages, and take away those of an earlier run.


def write_site(steps: Steps) -> None:
    out = steps.out
    failures = {page: steps.masked(cause) for page, cause in steps.failures.items()}
    if DASHBOARD not in steps.pages:
        failures[DASHBOARD] = "No language was scored, so it has nothing to show."
    pages = list(dict.fromkeys([DASHBOARD, *steps.pages]))
    pages.sort(key=lambda page: page.title.lower() if page.kind == "language" else "")
    update_file(out / SCRIPT, vl_convert.javascript_bundle())  # type: ignore[call-arg]
    runs = load_runs(REFERENCE_FOLDER)
    tables = [run.results.with_columns(run=pl.lit(run.name)) for run in runs]
    write_table(out / f"{REFERENCE}.csv", pl.concat(tables, how="diagonal"))
    for page in pages:
        cells = read_notebook(out / page.executed)["cells"] if page in steps.pages else []
        update_file(out / page.html, render(page, cells, pages, failures))
    _remove_stale(out, pages)


def _remove_stale(draft: Path, pages: list[Page]) -> None:
    """What an earlier run made would show other results, or text, than this report's."""
    for path in set(draft.glob("executed/*-*.ipynb")) - {draft / page.executed for page in pages}:
        kind, name = path.stem.split("-", 1)
        if GROUPS.get(kind):
            path.unlink()
            (draft / GROUPS[kind] / f"{name}.html").unlink(missing_ok=True)
    used = {f"{page.kind}s/{file_name(page.subject)}" for page in pages}
    for path in list(draft.glob("details/*/*.parquet")):
        if f"{path.parent.name}/{path.stem}" not in used:
            path.unlink()
    trained = {page.subject for page in pages if page.kind == "train"}
    for folder in list(draft.glob("trained/*")):
        if folder.name not in trained:  # what was published stays, and an abandoned run's goes
            shutil.rmtree(folder)
            within = f"trained/{folder.name}/"
            carry_over(draft, (n for n in intact(draft.parent, KIND) if n.startswith(within)))


_TRAINED_TOGETHER_BYTES = 20_000_000  # on more, a trainer takes the machine's memory for its own
_HERE = {"folder": ".."}
#: The notebooks that compute, each with the parameter that says where it writes.
_WRITES_TO = {"language": "scores_file", "tokenizer": "averages_file"}


def build_report(request: Request, pages: bool = True) -> Steps:
    """Without `pages`, only the training notebooks run, and the package's definitions score."""
    claim_report(request)
    with collected_notices() as notices:
        sources, extras = _notebooks(request.notebooks)
        planned = plan(request)
    claim_report(request, expected := _expected_pages(planned))
    with drafting(request, expected) as out, closing(Kernels(out / "executed")) as kernels:
        carry_over(out, (name for name in intact(request.out, KIND) if not (out / name).exists()))
        (out / "executed").mkdir(exist_ok=True)
        steps = Steps(out, _mask(request, planned, out))
        with collected_notices() as later_notices:
            trained = _train(request, planned, sources["train"], steps, kernels)
            named = {t.name: t for t in distinct_names([*trained, *planned.rivals])}
            tokenizers = list(named.values())
            baseline = choose_baseline(request.baseline, tokenizers, len(trained))
            counts = count_all(tokenizers, planned.tests, baseline, cached=True)
        # A report can be moved and shared, so it names files from the data folder on.
        notices += later_notices
        for folder in planned.data.folders:
            notices = [notice.removeprefix(f"{folder}{os.sep}") for notice in notices]
        notices = list(dict.fromkeys(steps.masked(notices)))
        facts = {"starter": not planned.data.folder, "baseline": baseline.name, "notices": notices}
        facts["audits"] = audits(tokenizers, planned.data, request.options) if pages else {}
        examples = example_texts(planned.data.tests, request.quote)
        save_details(out, counts, tokenizers, len(trained), examples, **facts)
        cache.trim()
        del counts, named, tokenizers, baseline, trained, planned
        report = StoredReport(out)
        _score(report, sources["language"] if pages else None, steps, kernels)
        if any(scores_path(out, code).exists() for code in report.sources["language"]):
            _save_results(report)
            results = digest((out / "results.csv").read_bytes())
            languages = _languages(report, sources["language"], results, report.trained_on) * pages
            scored = [step for step in languages if step.page not in steps.failures]
            steps.run(scored, kernels, "Drawing each language")
            _average(report, sources["tokenizer"] if pages else None, steps, kernels)
            shown = [*_overviews(report, sources["overview"]), *_extras(report, extras)]
            steps.run(shown if pages else [], kernels, "Drawing the dashboard")
        if pages:
            write_site(steps)
    return steps


def _mask(request: Request, planned: Plan, draft: Path) -> Mask:
    named = [
        path for name in (*request.tokenizers, request.baseline) for path in source_paths(name)
    ]
    folders = {path.parent: "‹tokenizer›" for path in named if path.exists()}
    folders |= {request.notebooks: "‹notebooks›"} if request.notebooks else {}
    folders |= {draft: "‹report›", request.out: "‹report›"}
    return Mask(folders | dict.fromkeys(planned.data.folders, "‹data›"))


def _expected_pages(planned: Plan) -> list[Page]:
    """Those that are known before any notebook has run."""
    trained = [recipe.name for recipe in planned.recipes]
    subjects = {
        "train": trained,
        "tokenizer": [*trained, *(rival.name for rival in planned.rivals)],
        "language": [code for test in planned.tests for code in test.languages],
    }
    return [Page(kind, name, name) for kind, names in subjects.items() for name in names]


def _notebooks(folder: Path | None) -> tuple[dict[str, Path], list[Path]]:
    """The notebook to use for each bundled name, and the user's notebooks with new names."""
    usual = {path.stem: path for path in bundled("notebooks").glob("*.ipynb")}
    own = {path.stem: path for path in sorted(folder.glob("[!.]*.ipynb"))} if folder else {}
    if folder and not own:
        raise InputError(f"{folder}: holds no notebook. `mutant-nb lab` writes some to edit.")
    for name, parameter in _WRITES_TO.items():
        # With no parameters at all it may be damaged, and running it will say where.
        if name in own and (found := declared_parameters(own[name])) and parameter not in found:
            raise InputError(
                f"{own[name]}: has no parameter {parameter}, so the report would get no figures "
                f"from it. {RENEW}"
            )
    for name in sorted(own.keys() - usual.keys()):
        for near in difflib.get_close_matches(name.lower(), usual, 1, 0.8):
            notify(f"{own[name].name} gets a page of its own. To replace {near}.ipynb, name it so.")
    return usual | own, [path for name, path in own.items() if name not in usual]


def _train(
    request: Request, planned: Plan, source: Path, steps: Steps, kernels: Kernels
) -> list[Tokenizer]:
    text, training = planned.data.train, []
    if text is None:
        return []
    folders = [str(folder.resolve()) for folder in planned.data.folders]
    data = folders if len(folders) > 1 else "".join(folders)
    reading = {"languages": request.languages, **asdict(request.options)}
    shared = {"data": data, "reading": reading, "scheduler": request.scheduler or ""}
    sources = [text.fingerprint, [t.name for t in planned.tests], cache.code_hash(*TRAINING_CODE)]
    for recipe in planned.recipes:
        name = recipe.name
        settings = {key: getattr(recipe, key) for key in ("vocab_size", "engine")}
        parameters = shared | settings | {"algorithm": name, "out": f"../trained/{name}"}
        inputs = [*sources, settings]
        product = steps.out / "trained" / name
        training.append(Step(Page("train", name, name), source, parameters, inputs, product))
    with closing(Kernels(steps.out / "executed", 1)) as alone, warnings.catch_warnings():
        # The notebooks read the text again, and would repeat what was said of its files.
        warnings.filterwarnings("ignore", "‹data›", Notice)
        together = text.size < _TRAINED_TOGETHER_BYTES
        steps.run(training, kernels if together else alone, "Training", local=True)
    for page, cause in steps.failures.items():
        raise TrainingError(f"{steps.out / page.executed} failed: {cause}")
    return [load(step.product) for step in training]


def _shown(report: StoredReport, *inputs: object) -> list[object]:
    """With what every page depends on."""
    code = cache.code_hash("metrics", "charts", "reports")
    return [code, report.is_starter, report.baseline, report.tokenizers.rows(), *inputs]


def _languages(report: StoredReport, source: Path, *inputs: object) -> list[Step]:
    return [
        Step(
            Page("language", code, language_name(code)),
            source,
            _HERE | {"language": code},
            _shown(report, counted.rows(), *inputs),
        )
        for (code,), counted in report.sources.group_by("language", maintain_order=True)
    ]


def _score(report: StoredReport, source: Path | None, steps: Steps, kernels: Kernels) -> None:
    """Write each language's scores. With no notebook, the package's definitions compute them.

    A verdict is corrected for all the languages, so no page can be drawn until all are scored.
    """
    if source:
        languages = [
            replace(
                step,
                product=scores_path(report.folder, step.page.subject),
                writes_to=_WRITES_TO["language"],
            )
            for step in _languages(report, source)
        ]
        steps.compute(languages, kernels, "Scoring each language")
    for code in () if source else report.sources["language"].unique():
        files.update_file(
            scores_path(report.folder, code), files.to_parquet(score(report.counts(code)))
        )


def _save_results(report: StoredReport) -> None:
    place = pl.col("metric").replace_strict(list(METRICS), range(len(METRICS)), default=999)
    rows = report.scores.sort(pl.struct(KEYS).rle_id(), place, maintain_order=True)
    for name in ("results.csv", "results.parquet"):
        write_table(report.folder / name, rows.select(*SCHEMA))
    mixes = (
        (name, code, trained)
        for name, _, trained in report.tokenizers.rows()
        for code in report.settings(name).get("languages", ())
    )
    write_table(report.folder / MIXES, mix_table(mixes))


def _average(report: StoredReport, source: Path | None, steps: Steps, kernels: Kernels) -> None:
    """Write the averages over languages."""
    results, tokenizers = digest((report.folder / "results.csv").read_bytes()), []
    if source:
        for name in report.tokenizers["tokenizer"]:
            inputs = _shown(report, results, report.settings(name), report.trained_on)
            inputs.append(report.summary.get("audits", {}).get(name))
            page, path = Page("tokenizer", name, name), averages_path(report.folder, name)
            parameters = _HERE | {"tokenizer": name}
            tokenizers.append(Step(page, source, parameters, inputs, path, _WRITES_TO["tokenizer"]))
    steps.run(tokenizers, kernels, "Averaging each tokenizer")
    # A tokenizer whose notebook made no averages keeps its place, by the package's definition.
    made = [s.product for s in tokenizers if s.product and s.product.exists()]
    parts = [pl.read_parquet(path.read_bytes()) for path in made]
    rest = report.scores.remove(pl.col("tokenizer").is_in([part["tokenizer"][0] for part in parts]))
    parts.append(macro_average(averaged(rest, report.trained_on)))
    write_table(report.folder / AVERAGES, pl.concat(parts, how="diagonal_relaxed"))


def _hashes(folder: Path) -> list[object]:
    runs = run_files(folder)
    paths = [path.with_name(name) for path in runs for name in (path.name, AVERAGES, MIXES)]
    return [*runs.values(), *(digest(path.read_bytes()) for path in paths if path.is_file())]


def _overviews(report: StoredReport, source: Path) -> list[Step]:
    own = _shown(report, report.summary["notices"], _hashes(report.folder))
    reference = [own[0], _hashes(REFERENCE_FOLDER)]
    usual = bundled("notebooks", "overview.ipynb")
    return [
        Step(DASHBOARD, source, _HERE, own),
        Step(REFERENCE_PAGE, usual, {"reference": True}, reference),
    ]


def _extras(report: StoredReport, sources: list[Path]) -> list[Step]:
    """A notebook with the parameter `language` or `tokenizer` runs once for each."""
    steps, inputs = [], _shown(report, _hashes(report.folder))
    for source in sources:
        declared = declared_parameters(source)
        key = next((key for key in ("language", "tokenizer") if key in declared), None)
        for subject in report.sources[key].unique(maintain_order=True) if key else [""]:
            shown = language_name(subject) if key == "language" else subject
            title = f"{source.stem}: {shown}" if key else source.stem
            page = Page("more", f"{source.stem} {subject}".strip(), title)
            given = _HERE | {str(key): subject}
            steps.append(Step(page, source, {k: given[k] for k in given if k in declared}, inputs))
    return steps
