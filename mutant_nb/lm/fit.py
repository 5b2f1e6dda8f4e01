"""The one training loop, with a checkpoint to resume from."""

import math
import time
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from mutant_nb.errors import InputError, TrainingError, check_positive, notify
from mutant_nb.lm.model import LanguageModel
from mutant_nb.lm.windows import UNSCORED, Schedule, batch_at, losses
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import PathLike, check_folder, staged
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.text import refuse_pointer
from mutant_nb.tokenizer.segmenter import Integers

# Raise it when the loop or the model changes, so that old runs are neither resumed nor ranked.
TRAINING_VERSION = 1
CHECKPOINT_SECONDS = 60
MAX_CACHED_BYTES = 5_000_000_000  # of older checkpoints
WARM_UP = 0.1  # of the steps
FINAL_RATE = 0.1  # of the peak


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        check_positive("seeds", seeds)
        return list(range(seeds))
    listed = list(dict.fromkeys(seeds))
    if not listed or not all(isinstance(seed, int) and 0 <= seed < 2**31 for seed in listed):
        raise InputError(f"seeds must be a count, or whole numbers from 0; got {listed!r}.")
    return listed


def runs_folder(given: PathLike | None) -> Path:
    folder = Path(given).expanduser() if given else cache.cached("models")
    check_folder(folder)
    return folder


class Checkpoint:
    """A network's training as a file. Opening it loads any stored weights into the network."""

    def __init__(self, path: Path, network: Any) -> None:
        self._path, self._network = path, network
        #: The train BPB at each step so far.
        self.history: list[float] = []
        #: Kept only until the last step.
        self.learner_state: Any = None
        if path.exists():
            self._load()

    @property
    def is_finished(self) -> bool:
        return bool(self.history) and self.learner_state is None

    def _load(self) -> None:
        refuse_pointer(self._path)
        try:
            with zipfile.ZipFile(self._path) as archive:
                if archive.testzip():  # torch writes checksums, and does not check them
                    raise zipfile.BadZipFile
            state = torch.load(self._path, map_location="cpu", weights_only=True)
            weights, history = dict(state["weights"]), list(map(float, state["history"]))
        except Exception:  # torch names no class for a damaged file
            notify(f"{self._path}: a damaged checkpoint, so this run starts again.")
            return
        with suppress(OSError):
            self._path.touch()
        self._network.load_state_dict(weights, strict=False)
        self.history, self.learner_state = history, state.get("optimizer")

    def save(self, learner_state: Any) -> None:
        """A cache drops those that were used longest ago. A folder of the user's keeps all."""
        path, parameters = self._path, self._network.named_parameters()
        self.learner_state = learner_state
        weights = {name: p.detach() for name, p in parameters if p.requires_grad}
        state = {"weights": weights, "history": self.history}
        if learner_state is not None:
            state["optimizer"] = learner_state
        with staged(path) as temporary, temporary.open("wb") as file:
            torch.save(state, file)
        if path.parent == cache.cached("models") or path.parent.parts[-2:] == (".cache", "models"):
            ours = path.parent.glob("[0-9a-f]" * len(path.stem) + ".pt")
            cache.trim([other for other in ours if other != path], MAX_CACHED_BYTES)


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
            group["lr"] = self.rate * _cosine_rate(step, steps)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.cat(parts)


def _cosine_rate(step: int, steps: int) -> float:
    warm = max(1, round(WARM_UP * steps))
    if step < warm:
        return (step + 1) / warm
    return (
        FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(math.pi * (step - warm) / (steps - warm))) / 2
    )


def fit(
    model: LanguageModel,
    ids: Integers,
    schedule: Schedule,
    checkpoint: Checkpoint,
    learner: Learner | None = None,
) -> None:
    """Train the model in place from where its checkpoint stands, by default with AdamW.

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
    if checkpoint.learner_state is not None:
        learner.load_state_dict(checkpoint.learner_state)
    sizes = np.zeros(model.network.get_input_embeddings().num_embeddings)
    spelled = model.tokenizer.vocabulary["bytes"].bin.size().head(len(sizes))
    sizes[: len(spelled)] = spelled
    done, saved = len(checkpoint.history), time.monotonic()
    with progress(f"Training {model.name}", steps - done, "step") as bar:
        for step in range(done, steps):
            inputs, targets = batch_at(ids, schedule, step)
            nats = learner.step(inputs, targets, step, steps).cpu().double().numpy()
            text = (targets != UNSCORED) & (targets != model.boundary)
            bpb = float(nats[text].sum() / math.log(2) / max(sizes[targets[text]].sum(), 1))
            if not math.isfinite(bpb):
                raise TrainingError(
                    f"{model.name} diverged at step {step}. Lower the learning rate."
                )
            checkpoint.history.append(bpb)
            last = step + 1 == steps
            if last or time.monotonic() - saved > CHECKPOINT_SECONDS:
                checkpoint.save(None if last else learner.state_dict())
                saved = time.monotonic()
            bar.set_postfix(bpb=f"{bpb:.3f}", refresh=False)
            bar.update()
