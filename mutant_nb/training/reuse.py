"""Training through the cache, so that no tokenizer is trained twice."""

import json
import pickle
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from mutant_nb.corpus import overlap
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.errors import TrainingError, collected_notices, notify
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest, to_json
from mutant_nb.runtime.measure import run_measured
from mutant_nb.runtime.scratch import Scratch
from mutant_nb.tokenizer.formats.model import parse_model
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.train import run_recipe, training_text

TRAINING_CODE = ("corpus", "tokenizer", "training")


def trained_once(
    corpus: Corpus, recipe: Recipe, name: str, timed: bool = False
) -> tuple[Tokenizer, dict[str, Any]]:
    """The tokenizer and, if `timed`, the seconds and peak memory of training it alone."""
    inputs = [given and given.fingerprint for given in (corpus, recipe.lexicon, recipe.dev)]
    key = digest(
        cache.code_hash(*TRAINING_CODE), inputs, recipe.settings(), recipe.memory_gb, name, timed
    )
    with collected_notices():
        if recipe.is_custom:  # a notebook's function can be neither hashed nor sent to a process
            start = time.perf_counter()
            files = _files(corpus, recipe, name)
            files["cost"] = to_json({"seconds": time.perf_counter() - start}).encode()
        elif timed:
            files = dict(cache.once(key, lambda: _in_a_fresh_process(corpus, recipe, name)))
        else:
            files = dict(cache.once(key, lambda: _files(corpus, recipe, name, True)))
        facts = json.loads(files["facts"])
        for message in facts["notices"]:
            notify(message)
    overlap.remember(training_text(corpus, recipe))  # the cache may have lost only that
    model = parse_model(cache.cached("work", key), files["model"])
    return Tokenizer(model, name, facts["recipe"]), json.loads(files.get("cost", "{}"))


def _files(corpus: Corpus, recipe: Recipe, name: str, shares: bool = False) -> dict[str, bytes]:
    with collected_notices() as notices:
        tokenizer = run_recipe(corpus, recipe, name, shares)
    [model] = tokenizer.segmenter.files().values()
    facts = {"recipe": tokenizer.recipe, "notices": notices}
    return {"model": model, "facts": to_json(facts).encode()}


def _in_a_fresh_process(corpus: Corpus, recipe: Recipe, name: str) -> dict[str, bytes]:
    with closing(Scratch()) as scratch:
        (job := scratch.folder / "job").write_bytes(pickle.dumps((corpus, recipe, name)))
        try:
            run = run_measured([sys.executable, "-P", "-m", __name__, str(job)])
        except subprocess.CalledProcessError as error:
            raise TrainingError(f"{name} failed: {error.stderr[-400:]}") from None
        cost = {"seconds": run.seconds, "peak_megabytes": run.megabytes}
        return {**pickle.loads(job.read_bytes()), "cost": to_json(cost).encode()}


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps(_files(*pickle.loads(path.read_bytes()))))
