"""A run's weights, its train BPB so far and, until it is finished, its optimiser's state."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from mutant_nb.errors import ModelError, notify
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import staged
from mutant_nb.runtime.lfs import refuse_pointer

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
    refuse_pointer(path, ModelError)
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
