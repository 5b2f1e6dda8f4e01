"""The one training loop, with a checkpoint to resume from."""

import copy
import math
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn.utils.parametrize import register_parametrization

from mutant_nb.errors import TrainingError, notify
from mutant_nb.lm.model import LanguageModel
from mutant_nb.lm.presets import has_bfloat16
from mutant_nb.lm.windows import UNSCORED, losses
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import staged
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.text import refuse_pointer
from mutant_nb.tokenizer.segmenter import Integers

# A run's weights, its train BPB so far and, until it is finished, its optimiser's state.


MAX_BYTES = 5_000_000_000  # of older checkpoints in a cache


def store(path: Path, network: Any, history: list[float], optimizer: Any) -> None:
    """In a cache, those used longest ago make room. A folder that the user chose keeps all."""
    weights = {name: p.detach() for name, p in network.named_parameters() if p.requires_grad}
    state = {"weights": weights, "history": history}
    with staged(path) as temporary, temporary.open("wb") as file:
        torch.save(state | ({} if optimizer is None else {"optimizer": optimizer}), file)
    if path.parent == cache.cached("models") or path.parent.parts[-2:] == (".cache", "models"):
        ours = path.parent.glob("[0-9a-f]" * len(path.stem) + ".pt")
        cache.trim([other for other in ours if other != path], MAX_BYTES)


def restore(path: Path, network: Any) -> tuple[list[float], Any]:
    """Load the weights, and return the rest. With no checkpoint, the history is empty."""
    if not path.exists():
        return [], None
    refuse_pointer(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, and does not check them
                raise zipfile.BadZipFile
        state = torch.load(path, map_location="cpu", weights_only=True)
        weights, history = dict(state["weights"]), list(map(float, state["history"]))
    except Exception:  # torch names no class for a damaged file
        notify(f"{path}: a damaged checkpoint, so this run starts again.")
        return [], None
    with suppress(OSError):
        path.touch()
    network.load_state_dict(weights, strict=False)
    return history, state.get("optimizer")


# Train only some rows of the embeddings and the head, at the cost of only those.


def vocabulary_weights(network: Any) -> list[Any]:
    """The parameters that have a row for each token. Tied ones are listed once."""
    modules = network.get_input_embeddings(), network.get_output_embeddings()
    return list(dict.fromkeys(weight for module in modules for weight in module.parameters()))


class _Change(torch.nn.Module):  # type: ignore[misc]
    """What training adds to the new rows: a step for each, one for all, and a linear map.

    Most new tokens are rare, and what they share is learned from all of them at once. Steps are in
    units of the old rows' spread, so that one learning rate suits any model.
    """

    def __init__(self, rows: Any, spread: float) -> None:
        super().__init__()
        width, self.spread = rows[0].numel(), spread or 1.0
        self.own = torch.nn.Parameter(rows.new_zeros(len(rows), width))
        self.shared = torch.nn.Parameter(rows.new_zeros(width))
        self.map = torch.nn.Parameter(rows.new_zeros(width, width))

    def forward(self, rows: Any) -> Any:
        centred = (rows - rows.mean(0)).view_as(self.own)
        mapped = centred @ self.map / (2 * len(self.map) ** 0.5)
        return rows + (self.spread * (self.own + self.shared) + mapped).view_as(rows)


@contextmanager
def only_rows(network: Any, ids: list[int]) -> Iterator[Any]:
    """A frozen stand-in in which only these rows learn. They are copied back at the end."""
    chosen = torch.tensor(ids, device=network.device)
    rows = {w: torch.nn.Parameter(w.detach()[chosen], False) for w in vocabulary_weights(network)}
    changes = {part: _Change(part, float(w.detach().std())) for w, part in rows.items()}
    small = [
        copy.deepcopy(module, {id(weight): part for weight, part in rows.items()})
        for module in (network.get_input_embeddings(), network.get_output_embeddings())
    ]
    for module in small:
        for name, part in list(module.named_parameters()):
            register_parametrization(module, name, changes[part])
    small[0].padding_idx = None
    kind = torch.bfloat16 if has_bfloat16(network.device) else torch.float32
    frozen = {id(w): torch.nn.Parameter(w.detach().to(kind), False) for w in network.parameters()}
    stand_in = copy.deepcopy(network, frozen)
    places = torch.full((small[0].num_embeddings,), -1, device=network.device)
    places[chosen] = torch.arange(len(ids), device=network.device)

    def embed(_: Any, given: tuple[Any], found: Any) -> Any:
        place = places[given[0]]
        return torch.where(place[..., None] < 0, found, small[0](place.clamp(min=0)).to(kind))

    def score(_: Any, given: tuple[Any], found: Any) -> Any:
        return found.float().index_copy_(-1, chosen, small[1](given[0].float()).float())

    stand_in.get_input_embeddings().register_forward_hook(embed)
    stand_in.get_output_embeddings().register_forward_hook(score)
    stand_in.new_rows = torch.nn.ModuleList(small)
    yield stand_in
    with torch.no_grad():
        for weight, part in rows.items():
            weight[chosen] = changes[part](part)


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
    history, state = restore(checkpoint, model.network)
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
                store(checkpoint, model.network, history, state)
                saved = time.monotonic()
            bar.set_postfix(bpb=f"{history[-1]:.3f}", refresh=False)
            bar.update()
    return history
