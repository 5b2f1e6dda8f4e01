"""`mutant-nb report`: train, count, run the notebooks in their order, and write the pages."""

import difflib
import os
import warnings
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import polars as pl

from mutant_nb.corpus.languages import language_name
from mutant_nb.errors import Notice, SettingError, TrainingError, collected_notices, notify
from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.catalogue import METRICS
from mutant_nb.metrics.counts import KEYS, count_all
from mutant_nb.metrics.scoring import score
from mutant_nb.reports.audits import audits
from mutant_nb.reports.details import (
    StoredReport,
    averages_path,
    example_texts,
    save_details,
    scores_path,
)
from mutant_nb.reports.execute import RENEW, Kernels
from mutant_nb.reports.masking import Mask
from mutant_nb.reports.notebook import REFERENCE_FOLDER
from mutant_nb.reports.ownership import KIND, claim_report, drafting
from mutant_nb.reports.pages import DASHBOARD, REFERENCE_PAGE, Page
from mutant_nb.reports.request import Plan, Request, choose_baseline, plan
from mutant_nb.reports.runs import AVERAGES, MIXES, mix_table, run_files
from mutant_nb.reports.site import write_site
from mutant_nb.reports.steps import Step, Steps, declared_parameters
from mutant_nb.results import SCHEMA, write_table
from mutant_nb.runtime import cache, files
from mutant_nb.runtime.files import bundled, digest
from mutant_nb.runtime.ownership import carry_over, intact
from mutant_nb.tokenizer.formats.folder import source_paths
from mutant_nb.tokenizer.load import distinct_names, load
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.reuse import TRAINING_CODE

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
        raise SettingError(f"{folder}: holds no notebook. `mutant-nb lab` writes some to edit.")
    for name, parameter in _WRITES_TO.items():
        # With no parameters at all it may be damaged, and running it will say where.
        if name in own and (found := declared_parameters(own[name])) and parameter not in found:
            raise SettingError(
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
