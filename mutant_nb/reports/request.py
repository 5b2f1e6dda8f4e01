"""What a report is asked for, and the text, algorithms and rivals that this comes to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mutant_nb.corpus.datasets import Data, open_data
from mutant_nb.corpus.gold_lists import identifier_test, morph_test
from mutant_nb.corpus.read import ReadOptions
from mutant_nb.errors import SettingError, TokenizerError, notify
from mutant_nb.metrics.checks import check_aligned, has_premium
from mutant_nb.metrics.counts import Test, as_tests
from mutant_nb.metrics.documents import check_sizes
from mutant_nb.tokenizer.baselines import BUNDLED, PREFIX
from mutant_nb.tokenizer.load import load, load_all
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.algorithms import ALGORITHMS
from mutant_nb.training.recipe import DEFAULT_ALGORITHM, Recipe, make_recipe, shared_settings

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
            raise TokenizerError("No tokenizer to evaluate. Name one with --tokenizer.")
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
        raise SettingError(f"The baseline {asked!r} is not among: {', '.join(by_name)}.")
    outside = [tokenizer.name for tokenizer in tokenizers[trained:] if not tokenizer.recipe]
    preferred = ["llama4", *outside, "bpe_frequency", *by_name]
    return next(by_name[name] for name in preferred if name in by_name)
