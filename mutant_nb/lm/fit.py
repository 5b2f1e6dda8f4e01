"""The one training loop: AdamW, warm-up then cosine, with a checkpoint to resume from."""

import math
import time
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mutant_nb.errors import TrainingError, notify
from mutant_nb.lm.model import LanguageModel
from mutant_nb.lm.windows import UNSCORED, losses
from mutant_nb.runtime.files import staged
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.backend import Integers

CHECKPOINT_SECONDS = 60
WARM_UP = 0.1  # of the steps
FINAL_RATE = 0.1  # of the peak


@dataclass(frozen=True)
class Schedule:
    context: int
    batch: int
    learning_rate: float
    seed: int
    #: With none, the text is read exactly once.
    steps: int = 0


def rate_factor(step: int, steps: int) -> float:
    warm = max(1, round(WARM_UP * steps))
    if step < warm:
        return (step + 1) / warm
    return (
        FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(math.pi * (step - warm) / (steps - warm))) / 2
    )


@lru_cache(maxsize=2)
def _order(windows: int, seed: int, epoch: int) -> Integers:
    return np.random.default_rng([seed, epoch]).permutation(windows)


def batch_at(ids: Integers, schedule: Schedule, step: int) -> tuple[Integers, Integers]:
    """Inputs and targets. They depend on the step alone, so a resumed run sees the same."""
    windows = math.ceil((len(ids) - 1) / schedule.context)
    stop = (step + 1) * schedule.batch
    numbers = range(step * schedule.batch, stop if schedule.steps else min(stop, windows))
    chosen = np.array([_order(windows, schedule.seed, n // windows)[n % windows] for n in numbers])
    places = chosen[:, None] * schedule.context + np.arange(schedule.context)
    inside = np.minimum(places, len(ids) - 2)
    return ids[inside], np.where(places == inside, ids[inside + 1], UNSCORED)


def fit(model: LanguageModel, ids: Integers, schedule: Schedule, checkpoint: Path) -> list[float]:
    """Train the parameters that need gradients, in place, and return each step's train BPB.

    The network stays in evaluation mode: one pass over the text needs no dropout.
    """
    per_step = schedule.context * schedule.batch
    steps = schedule.steps or math.ceil((len(ids) - 1) / per_step)
    if schedule.steps * per_step > len(ids):
        notify(
            f"The text gives {model.name} {len(ids):,} tokens and the run takes "
            f"{steps * per_step:,}, so it repeats {steps * per_step / len(ids):.1f} times. "
            "Add text, or take fewer steps."
        )
    trained = {name: p for name, p in model.network.named_parameters() if p.requires_grad}
    groups = [
        {"params": [p for p in trained.values() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in trained.values() if p.dim() <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
    history = _resume(checkpoint, model, optimizer)
    sizes = np.zeros(model.network.get_input_embeddings().num_embeddings)
    spelled = model.tokenizer.vocabulary["bytes"].bin.size().head(len(sizes))
    sizes[: len(spelled)] = spelled
    saved = time.monotonic()
    with progress(f"Training {model.name}", steps - len(history), "step") as bar:
        for step in range(len(history), steps):
            inputs, targets = batch_at(ids, schedule, step)
            rate = schedule.learning_rate * rate_factor(step, steps)
            nats = _step(model.network, optimizer, inputs, targets, rate)
            text = (targets != UNSCORED) & (targets != model.boundary)
            history.append(
                float(nats[text].sum() / math.log(2) / max(sizes[targets[text]].sum(), 1))
            )
            if not math.isfinite(history[-1]):
                raise TrainingError(
                    f"{model.name} diverged at step {step}. Lower the learning rate."
                )
            last = step + 1 == steps
            if last or time.monotonic() - saved > CHECKPOINT_SECONDS:
                state = {"weights": {n: p.detach() for n, p in trained.items()}, "history": history}
                with staged(checkpoint) as temporary, temporary.open("wb") as file:
                    torch.save(
                        state | ({} if last else {"optimizer": optimizer.state_dict()}), file
                    )
                saved = time.monotonic()
            bar.set_postfix(bpb=f"{history[-1]:.3f}", refresh=False)
            bar.update()
    return history


def _step(network: Any, optimizer: Any, inputs: Integers, targets: Integers, rate: float) -> Any:
    parts, count = [], int((targets != UNSCORED).sum())
    for part in losses(network, inputs, targets):
        (part.sum() / count).backward()
        parts.append(part.detach())
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
    for group in optimizer.param_groups:
        group["lr"] = rate
    optimizer.step()
    optimizer.zero_grad()
    return torch.cat(parts).cpu().double().numpy()


def _resume(checkpoint: Path, model: LanguageModel, optimizer: Any) -> list[float]:
    if not checkpoint.exists():
        return []
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            if archive.testzip():  # torch writes checksums, and does not check them
                raise zipfile.BadZipFile
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        weights, history = dict(state["weights"]), list(map(float, state["history"]))
    except Exception:  # torch names no class for a damaged file
        notify(f"{checkpoint}: a damaged checkpoint, so this run starts again.")
        return []
    model.network.load_state_dict(weights, strict=False)
    if "optimizer" in state:
        optimizer.load_state_dict(state["optimizer"])
    return history
