"""The one training loop, with a checkpoint to resume from."""

import math
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from mutant_nb.errors import TrainingError, notify
from mutant_nb.lm import checkpoints
from mutant_nb.lm.model import LanguageModel
from mutant_nb.lm.windows import UNSCORED, losses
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
    #: With none, the windows are read in order.
    seed: int | None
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
def _order(windows: int, seed: int | None, epoch: int) -> Integers:
    if seed is None:
        return np.arange(windows)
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


class Learner(Protocol):
    """A way to update a network. Its state goes into the checkpoint."""

    def step(self, inputs: Integers, targets: Integers, step: int, steps: int) -> Any:
        """Learn from one batch, and return the nats at each position."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> None: ...


class AdamWLearner:
    """Trains the parameters that need gradients, with a warm-up and then a cosine."""

    def __init__(self, network: Any, rate: float) -> None:
        trained = [p for p in network.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in trained if p.dim() > 1], "weight_decay": 0.1},
            {"params": [p for p in trained if p.dim() <= 1], "weight_decay": 0.0},
        ]
        self.network, self.rate = network, rate
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
        self.state_dict = self.optimizer.state_dict
        self.load_state_dict = self.optimizer.load_state_dict

    def step(self, inputs: Integers, targets: Integers, step: int, steps: int) -> Any:
        parts, count = [], int((targets != UNSCORED).sum())
        for part in losses(self.network, inputs, targets):
            (part.sum() / count).backward()
            parts.append(part.detach())
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate * rate_factor(step, steps)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.cat(parts)


def fit(
    model: LanguageModel,
    ids: Integers,
    schedule: Schedule,
    checkpoint: Path,
    learner: Learner | None = None,
) -> list[float]:
    """Train the model in place, by default with AdamW, and return each step's train BPB.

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
    learner = learner or AdamWLearner(model.network, schedule.learning_rate)
    history, state = checkpoints.restore(checkpoint, model.network)
    if state is not None:
        learner.load_state_dict(state)
    sizes = np.zeros(model.network.get_input_embeddings().num_embeddings)
    spelled = model.tokenizer.vocabulary["bytes"].bin.size().head(len(sizes))
    sizes[: len(spelled)] = spelled
    saved = time.monotonic()
    with progress(f"Training {model.name}", steps - len(history), "step") as bar:
        for step in range(len(history), steps):
            inputs, targets = batch_at(ids, schedule, step)
            nats = learner.step(inputs, targets, step, steps).cpu().double().numpy()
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
                state = None if last else learner.state_dict()
                checkpoints.store(checkpoint, model.network, history, state)
                saved = time.monotonic()
            bar.set_postfix(bpb=f"{history[-1]:.3f}", refresh=False)
            bar.update()
    return history
