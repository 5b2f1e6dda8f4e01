"""The settings of a run: the size of its model, its budget, its device and its precision."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from mutant_nb.errors import InputError, check_name, check_positive


@dataclass(frozen=True)
class Preset:
    """A model's size and budget. The names and values of these fields identify a stored run."""

    name: str
    layers: int
    width: int
    heads: int
    context: int
    batch: int  # windows of `context` tokens in a step
    learning_rate: float
    #: A proxy LM reads this much text once. The swap takes `steps`, whatever text that needs.
    megabytes: float = 0
    steps: int = 0
    #: Of the tokenizers that an experiment makes for it.
    vocab_size: int = 0


class LadderPreset(Preset):
    """A size of the ladder: another network than GPT-2's, and `learning_rate` is Muon's."""


LADDER = {
    "cpu-1": LadderPreset("cpu-1", 2, 64, 1, 64, 24, 0.015, megabytes=3, vocab_size=4096),
    "cpu-2": LadderPreset("cpu-2", 2, 128, 2, 64, 32, 0.015, megabytes=7, vocab_size=8192),
    "cpu-3": LadderPreset("cpu-3", 3, 192, 3, 128, 32, 0.015, megabytes=18, vocab_size=16_384),
    "gpu-1": LadderPreset("gpu-1", 6, 384, 6, 512, 32, 0.015, megabytes=80, vocab_size=32_768),
    "gpu-2": LadderPreset("gpu-2", 12, 768, 6, 1024, 32, 0.015, megabytes=160, vocab_size=65_536),
}
PROXIES = {
    "tiny": Preset("tiny", 2, 64, 4, 64, 16, 5e-3, megabytes=3),
    "small": Preset("small", 2, 128, 4, 128, 16, 3e-3, megabytes=10),
    "big": Preset("big", 8, 512, 8, 512, 64, 6e-4, megabytes=100),
    **LADDER,
}
SWAPS = {
    "scaled": Preset("scaled", 2, 64, 4, 64, 16, 3e-3, steps=400, vocab_size=8192),
    "published": Preset("published", 12, 768, 12, 1024, 512, 6e-4, steps=600, vocab_size=50_257),
}

#: A name, or `{"preset": name, setting: value}` to change some of its settings.
PresetLike = str | Mapping[str, Any]


def choose_preset(given: PresetLike, known: Mapping[str, Preset]) -> Preset:
    changes = dict(given) if isinstance(given, Mapping) else {"preset": given}
    name = changes.pop("preset", next(iter(known)))
    check_name("preset", name, known)
    preset = known[name]
    for setting, value in changes.items():
        check_name(
            "setting", setting, [f.name for f in fields(Preset)[1:] if getattr(preset, f.name)]
        )
        check_positive(setting, value, whole=setting not in ("learning_rate", "megabytes"))
    if changes:
        described = ", ".join(f"{setting} {value}" for setting, value in sorted(changes.items()))
        preset = replace(preset, name=f"{name} with {described}", **changes)
    if preset.width % preset.heads or preset.context < 2:
        raise InputError("width must be a multiple of heads, and context at least 2.")
    if isinstance(preset, LadderPreset) and preset.width // preset.heads % 2:
        raise InputError("Rotary positions turn pairs, so width / heads must be even.")
    return preset


def device() -> Any:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def hardware() -> str:
    """What a model runs on, in words, for the signature of its results."""
    if device().type == "cuda":
        return str(torch.cuda.get_device_name())
    if device().type != "cpu":
        return str(device().type)
    threads = torch.get_num_threads()
    name = _cpu_capabilities().get("cpu_name") or platform.machine()
    return f"{name}, {threads} thread{'s' * (threads > 1)}"


def has_bfloat16(device: Any) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(
        _cpu_capabilities().get("avx512_bf16") or _cpu_capabilities().get("amx_bf16")
    )


def _cpu_capabilities() -> Any:
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
