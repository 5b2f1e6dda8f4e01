"""The ladder against `tiny`, and against the rate at which this machine multiplies matrices.

OMP_NUM_THREADS=1 python reports/benchmarks/proxies.py DATA
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import mutant_nb as mn
from mutant_nb.lm import ladder
from mutant_nb.lm.model import new_model
from mutant_nb.lm.presets import LADDER, device, hardware, has_bfloat16
from mutant_nb.metrics.costs import body_parameters, training_flops
from mutant_nb.notebook import ModelExperiment


def rate(work: Callable[[], object], flops: float, repeats: int) -> float:
    """GFLOPs a second of CPU time."""
    start = time.process_time()
    for _ in range(repeats):
        work()
    return flops * repeats / (time.process_time() - start) / 1e9


def step_rates(tokenizer: mn.Tokenizer, dtype: torch.dtype) -> tuple[float, float]:
    """Whole training steps and square products take turns, so that a busy moment slows both."""
    preset, ladder.has_bfloat16 = LADDER["cpu-2"], lambda _: dtype == torch.bfloat16
    learner = ladder.MuonLearner(new_model(tokenizer, preset, 0).network, 0.015, 10**9)
    ids = np.random.default_rng(0).integers(8192, size=(2, preset.batch, preset.context))
    body = body_parameters(preset.width, preset.layers)
    flops = ids[0].size * training_flops(body, tokenizer.vocab_size, preset.width)
    a, b, c = torch.randn(3, 1024, 1024).to(dtype)
    jobs = [(lambda: learner.step(*ids, 1, 9), flops), (lambda: torch.mm(a, b, out=c), 2 * 1024**3)]
    turns = [[rate(*job, repeats=5) for job in jobs] for _ in range(10)]
    return tuple(np.median(turns[1:], axis=0))


with tempfile.TemporaryDirectory() as out:
    experiment = ModelExperiment("proxy-lm", sys.argv[1], "en,hi,bn,ta,or", 200, out)
    plain = experiment.tokenizer("bpe_frequency", 8192, 25, normalizer="nfkc")
    print(hardware())
    for preset in ("cpu-1", "tiny"):  # the first also pays for what is done once
        start = time.process_time()
        results = mn.lm.proxy_lm(
            plain, experiment.train, experiment.validation, preset, seeds=1, folder=Path(out)
        )
        bits = results.filter(metric="bpb")["language", "value"].rows()
        seconds = time.process_time() - start
        print(f"{preset}: {seconds:.0f} CPU seconds;", ", ".join(f"{k} {v:.3f}" for k, v in bits))
    for dtype in [torch.float32, torch.bfloat16][: 1 + has_bfloat16(device())]:
        ours, peak = step_rates(plain, dtype)
        print(f"cpu-2 in {dtype}: {ours:.0f} of {peak:.0f} GFLOPs a second, {ours / peak:.0%}")
