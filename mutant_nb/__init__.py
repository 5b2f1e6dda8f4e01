"""Design and judge multilingual tokenizers."""

import importlib
from types import ModuleType

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.curate import curate
from mutant_nb.corpus.gold import Gold, mine_identifiers, read_morphology
from mutant_nb.corpus.read import read_corpus
from mutant_nb.corpus.starter import write_sample
from mutant_nb.errors import InputError, Notice
from mutant_nb.metrics.audit import audit
from mutant_nb.metrics.compare import compare
from mutant_nb.metrics.costs import cost
from mutant_nb.metrics.definitions import Metric
from mutant_nb.metrics.evaluate import evaluate
from mutant_nb.metrics.predictability import predictability
from mutant_nb.metrics.rank import leaderboard, over_seeds, rank_agreement
from mutant_nb.metrics.table import Table, table
from mutant_nb.metrics.tally import Counts, tally
from mutant_nb.results import load_results, save_results
from mutant_nb.runtime.progress import print_notices as _print_notices
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.shards import tokenize
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.extend import extend
from mutant_nb.training.merge import merge
from mutant_nb.training.prune import prune
from mutant_nb.training.scores import PairStats
from mutant_nb.training.sweep import sweep
from mutant_nb.training.train import estimate_memory, save_recipe, train

__version__ = "0.2.0"

__all__ = [
    "Corpus",
    "Counts",
    "Gold",
    "InputError",
    "Metric",
    "Notice",
    "PairStats",
    "Table",
    "Tokenizer",
    "audit",
    "compare",
    "cost",
    "curate",
    "estimate_memory",
    "evaluate",
    "extend",
    "leaderboard",
    "load",
    "load_results",
    "merge",
    "mine_identifiers",
    "over_seeds",
    "predictability",
    "prune",
    "rank_agreement",
    "read_corpus",
    "read_morphology",
    "save_recipe",
    "save_results",
    "sweep",
    "table",
    "tally",
    "tokenize",
    "train",
    "write_sample",
]

_print_notices()


def __getattr__(name: str) -> ModuleType:
    """These parts load Altair or torch, so they wait until they are used."""
    if name in ("charts", "lm", "notebook", "reports", "widgets"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
