"""Run the experiments that need a GPU, for a slice of time. Repeat it until it exits with 0.

python reports/benchmarks/gpu.py DATA OUT

It exits with 75 while there is more to do. A slice loses at most the last minute of training.
"""

import _thread
import argparse
import json
import sys
import threading
from contextlib import closing
from pathlib import Path

from mutant_nb.reports.execute import Job, Kernels
from mutant_nb.runtime.files import bundled, digest, write_file

UNFINISHED = 75
EXPERIMENTS = {
    "ladder": {"presets": "gpu-1,gpu-2", "languages": "all", "megabytes": 100},
    "proxy_lm": {"presets": "big", "languages": "all"},
    "swap": {"preset": "published"},
}


def run(data: Path, out: Path, changes: dict[str, dict]) -> None:
    for name, usual in EXPERIMENTS.items():
        folder = out / f"{name.replace('_', '-')}-gpu"
        parameters = usual | {"data": str(data), "out": str(folder)} | changes.get(name, {})
        if (finished := folder / f"{digest(parameters)}.ipynb").exists():
            continue
        with closing(Kernels(Path.cwd(), 1)) as kernels:
            job = Job(bundled("notebooks", f"{name}.ipynb"), parameters)
            [(_, outcome)] = kernels.run([job], name)
        if outcome.failure:
            sys.exit(f"{name}.ipynb failed: {outcome.failure}")
        write_file(finished, outcome.notebook)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=9, help="default: %(default)s")
    parser.add_argument("--changes", type=json.loads, default={}, help="parameters by notebook")
    options = parser.parse_args()
    alarm = threading.Timer(60 * options.minutes, _thread.interrupt_main)
    alarm.daemon = True
    alarm.start()
    try:
        run(options.data.absolute(), options.out.absolute(), options.changes)
    except KeyboardInterrupt:
        print("Not finished. Run the same command again.", file=sys.stderr)
        sys.exit(UNFINISHED)
