"""How long the playground keeps its user waiting: `python reports/benchmarks/playground.py`.

Times are the kernel's, from a control's change to the finished HTML.
"""

import statistics
import sys
import time
from collections.abc import Iterable
from typing import Any

import mutant_nb as mn
from mutant_nb.training.recipe import ALGORITHMS
from mutant_nb.widgets.app import EXAMPLE, LANGUAGES, MAX_CHARACTERS, MERGES, TOKENS

UPDATE_MS, TRAINING_MS = 200, 2000
missed = []


def measure(name: str, control: Any, values: Iterable[object], target: int) -> None:
    times = []
    for value in values:
        start = time.perf_counter()
        if value is None:
            control.click()
        else:
            control.value = value
        times.append(1000 * (time.perf_counter() - start))
    print(f"{name:44} {statistics.median(times):7.0f} {max(times):7.0f} {target:7}")
    if max(times) > target:
        missed.append(name)


start = time.perf_counter()
app = mn.widgets.playground()
print(f"Opened in {time.perf_counter() - start:.1f} s beside {', '.join(app.shelf.chosen)}\n")
print(f"{'ms':44} {'median':>7} {'worst':>7} {'target':>7}")

app.trainer.algorithm.value = "mutant"  # which has merges to step through
page = (EXAMPLE * 20)[: MAX_CHARACTERS - 2]
for view, name in {TOKENS: "tokens", MERGES: "merges"}.items():
    app.tabs.selected_index = view
    for text in (EXAMPLE, page):
        typed = (f"{text}{number}" for number in range(30))
        measure(f"type, {len(text):,} characters, {name}", app.text, typed, UPDATE_MS)
measure("step a merge", app.stepper.step, range(1, 1500, 50), UPDATE_MS)
app.tabs.selected_index = LANGUAGES
measure("open a score", list(app.costs.buttons.values())[-1], [None] * 10, UPDATE_MS)
sizes = [1000, 3000, 8000]
measure("train mutant, languages open", app.trainer.settings["vocab_size"], sizes, TRAINING_MS)

app.text.value, app.tabs.selected_index = EXAMPLE, TOKENS
for algorithm in ALGORITHMS:
    app.trainer.algorithm.value = algorithm  # this run compiles
    settings = app.trainer.settings
    if "vocab_size" in settings:
        measure(f"train {algorithm}", settings["vocab_size"], sizes, TRAINING_MS)
    else:
        measure(f"train {algorithm}", settings["order"], [1, 3, 5], TRAINING_MS)
    if app.tokenizer is None:
        sys.exit(f"{algorithm} failed: {app.trainer.status.widget.value}")

sys.exit(f"\nOver target: {', '.join(missed)}" if missed else 0)
