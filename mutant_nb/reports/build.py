"""`mutant-nb report`: train, count, run the notebooks in their order, and write the pages."""

import difflib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from mutant_nb.corpus.datasets import Data, identifier_test, morph_test, open_data, unseen
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.languages import CODE, language_name
from mutant_nb.corpus.public_sets import public_set
from mutant_nb.errors import InputError, Notice, TrainingError, collected_notices, notify
from mutant_nb.metrics.documents import check_sizes
from mutant_nb.metrics.tally import Test, as_tests, check_aligned, count_all, has_premium
from mutant_nb.reports.execute import RENEW, Kernels, Mask, Step, Steps, declared_parameters
from mutant_nb.reports.pages import (
    DASHBOARD,
    EXPERIMENTS_PAGE,
    REFERENCE,
    REFERENCE_PAGE,
    SCREEN_PAGE,
    SCRIPT,
    Page,
    write_pages,
)
from mutant_nb.reports.store import (
    AVERAGES,
    DETAILS,
    KIND,
    MIXES,
    REFERENCE_FOLDER,
    RESULTS,
    SCREENED,
    StoredReport,
    audit_tables,
    averages_path,
    example_texts,
    hashes_of_runs,
    save_averages,
    save_details,
    save_scores,
    scores_path,
)
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import bundled, digest
from mutant_nb.runtime.outputs import carry_over, claim, intact, writing
from mutant_nb.runtime.parallel import in_background, result_of
from mutant_nb.tokenizer.baselines import BUNDLED, PREFIX
from mutant_nb.tokenizer.load import distinct_names, load, load_all
from mutant_nb.tokenizer.save import source_paths, tokenizer_paths
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.recipe import (
    ALGORITHMS,
    DEFAULT_ALGORITHM,
    Recipe,
    make_recipe,
    shared_settings,
)
from mutant_nb.training.sweep import TRAINING_CODE

DEFAULT_ALGORITHMS = (DEFAULT_ALGORITHM, "mutant", "bpe_frequency", "unigram_lm")
DEFAULT_RIVALS = (*BUNDLED, "llama4", "llama3", "tekken", "xlm-r", "gpt2")
STARTER_VOCAB_SIZE = 16_384
_TRAINED_TOGETHER_BYTES = 20_000_000  # on more, a trainer takes the machine's memory for its own
_HERE = {"folder": ".."}
#: The notebooks that compute, each with the parameter that says where it writes.
_WRITES_TO = {"language": "scores_file", "tokenizer": "averages_file"}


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
    """The text, algorithms and rivals that a request comes to."""

    data: Data
    tests: list[Test]
    recipes: list[Recipe]
    rivals: list[Tokenizer]


def build_report(request: Request) -> Steps:
    """Make the report in a draft, which then replaces the earlier one whole."""
    out, inputs = request.out, _inputs(request)
    claim(out, KIND, _file_names(out, []), request.overwrite, inputs)
    with collected_notices() as notices:
        notebooks, extras = _notebooks(request.notebooks)
        planned = plan(request)
    names = _file_names(out, _expected_pages(planned))
    claim(out, KIND, names, request.overwrite, inputs)

    def replaced() -> list[str]:
        return [*names, *intact(out, KIND)]

    with (
        writing(out, KIND, request.overwrite, inputs, replaced, resume=True) as draft,
        closing(Kernels(draft / "executed")) as kernels,
    ):
        carry_over(draft, (name for name in intact(out, KIND) if not (draft / name).exists()))
        (draft / "executed").mkdir(exist_ok=True)
        steps = Steps(draft, _mask(request, planned, draft))
        # This process would only wait while the notebooks train. The audits go to the cache.
        is_small = not planned.data.train or planned.data.train.size < _TRAINED_TOGETHER_BYTES
        early = planned.rivals * is_small, planned.data, request.options
        audited = in_background(partial(audit_tables, *early))
        with collected_notices() as later_notices:
            trained = _train(request, planned, notebooks, steps, kernels)
        result_of(audited)
        _count(request, planned, trained, steps, [*notices, *later_notices])
        del planned, trained, early  # the kernels need the memory that the text takes
        _score_and_draw(StoredReport(draft), notebooks, extras, steps, kernels)
        failures = {page: steps.masked(cause) for page, cause in steps.failures.items()}
        write_pages(draft, steps.pages, failures)
    return steps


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
    names_in_code = identifier_test(data) if CODE in tested else None
    tests = as_tests([*data.tests, *filter(None, [morphs, names_in_code])])
    if data.train is None:
        notify("There is no training text in these languages, so nothing was trained.")
        if not rivals:
            raise InputError("No tokenizer to evaluate. Name one with --tokenizer.")
        return Plan(data, tests, [], rivals)
    size = request.vocab_size or (None if data.folder else STARTER_VOCAB_SIZE)
    return Plan(data, tests, recipes(size), rivals)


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


def _inputs(request: Request) -> list[object]:
    rivals = map(source_paths, [*request.tokenizers, request.baseline])
    notebooks = request.notebooks.glob("*.ipynb") if request.notebooks else ()
    return [request.data or os.environ.get("MUTANT_NB_DATA"), *rivals, *notebooks]


def _expected_pages(planned: Plan) -> list[Page]:
    """Those that are known before any notebook has run."""
    trained = [recipe.name for recipe in planned.recipes]
    subjects = {
        "train": trained,
        "tokenizer": [*trained, *(rival.name for rival in planned.rivals)],
        "language": [code for test in planned.tests for code in test.languages],
    }
    pages = [Page(kind, name, name) for kind, names in subjects.items() for name in names]
    return pages + [SCREEN_PAGE] * (len(trained) > 1)


def _file_names(out: Path, pages: Iterable[Page]) -> list[str]:
    """The files that every report has, and those of these pages."""
    paths = [out / "details" / "comparisons.parquet"]  # of the first release
    for page in (DASHBOARD, EXPERIMENTS_PAGE, REFERENCE_PAGE, *pages):
        made = {
            "train": tokenizer_paths(out / "trained" / page.subject),
            "language": [scores_path(out, page.subject)],
            "tokenizer": [averages_path(out, page.subject)],
            "overview": [out / SCREENED] * (page == SCREEN_PAGE),
        }
        paths += [out / page.html, out / page.executed, *made.get(page.kind, [])]
    tables = [*RESULTS, f"{REFERENCE}.csv", AVERAGES, MIXES]
    return [*(path.relative_to(out).as_posix() for path in paths), *tables, SCRIPT, *DETAILS]


def _mask(request: Request, planned: Plan, draft: Path) -> Mask:
    named = [
        path for name in (*request.tokenizers, request.baseline) for path in source_paths(name)
    ]
    folders = {path.parent: "‹tokenizer›" for path in named if path.exists()}
    folders |= {request.notebooks: "‹notebooks›"} if request.notebooks else {}
    folders |= {draft: "‹report›", request.out: "‹report›"}
    return Mask(folders | {path: "‹data›" for path in planned.data.folders if path.exists()})


def _train(
    request: Request, planned: Plan, notebooks: Mapping[str, Path], steps: Steps, kernels: Kernels
) -> list[Tokenizer]:
    text, training = planned.data.train, []
    if text is None:
        return []
    folders = [public_set(folder) or str(folder.resolve()) for folder in planned.data.folders]
    data = folders if len(folders) > 1 else "".join(folders)
    reading = {"languages": request.languages, **asdict(request.options)}
    shared = {"data": data, "reading": reading}
    sources = [text.fingerprint, [t.name for t in planned.tests], cache.code_hash(*TRAINING_CODE)]
    for recipe in planned.recipes:
        name = recipe.name
        settings = {key: getattr(recipe, key) for key in ("vocab_size", "engine")}
        own = {"scheduler": request.scheduler or "", "algorithm": name, "out": f"../trained/{name}"}
        page, product = Page("train", name, name), steps.out / "trained" / name
        inputs = [*sources, settings]
        training.append(Step(page, notebooks["train"], shared | settings | own, inputs, product))
    with closing(Kernels(steps.out / "executed", 1)) as alone, warnings.catch_warnings():
        # The notebooks read the text again, and would repeat what was said of its files.
        warnings.filterwarnings("ignore", "‹data›", Notice)
        chosen = kernels if text.size < _TRAINED_TOGETHER_BYTES else alone
        steps.run(training, chosen, "Training", local=True)
        for page, cause in steps.failures.items():
            raise TrainingError(f"{steps.out / page.executed} failed: {cause}")
        trained = {step.page.subject: load(step.product) for step in training}
        screen = _screen(planned.data, trained, notebooks["predictability"], shared, steps.out)
        steps.run(screen, chosen, "Screening for model quality", local=True)
    return list(trained.values())


def _screen(
    data: Data,
    trained: Mapping[str, Tokenizer],
    source: Path,
    shared: Mapping[str, object],
    out: Path,
) -> list[Step]:
    """It needs two vocabularies, and test text in a language that they were trained on."""
    text, names = data.train, [name for name in trained if trained[name].vocab_size]
    if not text or len(names) < 2:
        return []
    held_out = (unseen(test, text).sizes for test in data.tests)
    if not any(sizes.get(code) for sizes in held_out for code in text.languages):
        return []
    names.sort(key=lambda name: name != "bpe_frequency")
    folder = Path(SCREENED).parent
    own = {"tokenizers": [f"../trained/{name}" for name in names], "out": f"../{folder}"}
    hashes = [c.fingerprint for c in (text, *data.tests)], [t.fingerprint for t in trained.values()]
    inputs = [names, hashes, cache.code_hash("metrics", "charts", "reports")]
    return [Step(SCREEN_PAGE, source, {**shared, **own}, inputs, out / folder)]


def _count(
    request: Request, planned: Plan, trained: list[Tokenizer], steps: Steps, notices: list[str]
) -> None:
    """Store all that the later notebooks read, so that they need neither text nor tokenizers."""
    with collected_notices() as later_notices:
        tokenizers = list({t.name: t for t in distinct_names([*trained, *planned.rivals])}.values())
        baseline = _choose_baseline(request.baseline, tokenizers, len(trained))
        counts = count_all(tokenizers, planned.tests, baseline, cached=True)
    notices = [*notices, *later_notices]
    # A report can be moved and shared, so it names files from the data folder on.
    for folder in planned.data.folders:
        notices = [notice.removeprefix(f"{folder}{os.sep}") for notice in notices]
    save_details(
        steps.out,
        counts,
        tokenizers,
        len(trained),
        example_texts(planned.data.tests, request.quote),
        starter=not planned.data.folder,
        baseline=baseline.name,
        notices=list(dict.fromkeys(steps.masked(notices))),
        audits=audit_tables(tokenizers, planned.data, request.options),
    )
    cache.trim()


def _choose_baseline(asked: str | None, tokenizers: list[Tokenizer], trained: int) -> Tokenizer:
    """The one asked for, else Llama 4, else the first outside model, else plain BPE."""
    by_name = {tokenizer.name: tokenizer for tokenizer in tokenizers}
    if asked in by_name:
        return by_name[asked]
    if asked:
        own = [t for t in tokenizers[:trained] if t.recipe["settings"]["algorithm"] == asked]
        model = (own[0] if own else load(asked)).fingerprint
        if found := [tokenizer for tokenizer in tokenizers if tokenizer.fingerprint == model]:
            return found[0]
        raise InputError(f"The baseline {asked!r} is not among: {', '.join(by_name)}.")
    outside = [t.name for t in tokenizers[trained:] if not (t.recipe or t.segmenter.in_python)]
    preferred = ["llama4", *outside, "bpe_frequency", *by_name]
    return next(by_name[name] for name in preferred if name in by_name)


def _score_and_draw(
    report: StoredReport,
    notebooks: Mapping[str, Path],
    extras: list[Path],
    steps: Steps,
    kernels: Kernels,
) -> None:
    """A verdict is corrected for all the languages, so no page is drawn until all are scored."""
    scoring = [
        replace(
            step,
            product=scores_path(report.folder, step.page.subject),
            writes_to=_WRITES_TO["language"],
        )
        for step in _languages(report, notebooks["language"])
    ]
    steps.compute(scoring, kernels, "Scoring each language")
    if not any(step.product and step.product.exists() for step in scoring):
        return
    save_scores(report)
    report.verdicts(report.results["metric"])  # into the cache, or each kernel would find them anew
    results = digest((report.folder / "results.csv").read_bytes())
    languages = _languages(report, notebooks["language"], results, report.trained_on)
    scored = [step for step in languages if step.page not in steps.failures]
    steps.run(scored, kernels, "Drawing each language")
    tokenizers = _tokenizers(report, notebooks["tokenizer"], results)
    steps.run(tokenizers, kernels, "Averaging each tokenizer")
    save_averages(report)
    last = [*_overviews(report, notebooks), *_extras(report, extras)]
    steps.run(last, kernels, "Drawing the dashboard")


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


def _tokenizers(report: StoredReport, source: Path, results: str) -> list[Step]:
    audits = report.summary["audits"]
    return [
        Step(
            Page("tokenizer", name, name),
            source,
            _HERE | {"tokenizer": name},
            _shown(report, results, report.settings(name), report.trained_on, audits.get(name)),
            averages_path(report.folder, name),
            _WRITES_TO["tokenizer"],
        )
        for name in report.tokenizers["tokenizer"]
    ]


def _overviews(report: StoredReport, notebooks: Mapping[str, Path]) -> list[Step]:
    facts = report.notices, report.summary["audits"], report.is_screened
    own = _shown(report, *facts, hashes_of_runs(report.folder))
    reference = [own[0], hashes_of_runs(REFERENCE_FOLDER)]
    usual = bundled("notebooks", "experiments.ipynb")
    return [
        Step(DASHBOARD, notebooks["overview"], _HERE, own),
        Step(EXPERIMENTS_PAGE, notebooks["experiments"], _HERE, own),
        Step(REFERENCE_PAGE, usual, {"reference": True}, reference),
    ]


def _extras(report: StoredReport, sources: list[Path]) -> list[Step]:
    """A notebook with the parameter `language` or `tokenizer` runs once for each."""
    steps, inputs = [], _shown(report, hashes_of_runs(report.folder))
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
