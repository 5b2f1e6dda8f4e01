"""Model sizes and training budgets."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from mutant_nb.errors import SettingError, check_name, check_positive


@dataclass(frozen=True)
class Preset:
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


class Rung(Preset):
    """A size of the ladder: another network than GPT-2's, and `learning_rate` is Muon's."""


LADDER = {
    "cpu-1": Rung("cpu-1", 2, 64, 1, 64, 24, 0.015, megabytes=3, vocab_size=4096),
    "cpu-2": Rung("cpu-2", 2, 128, 2, 64, 32, 0.015, megabytes=7, vocab_size=8192),
    "cpu-3": Rung("cpu-3", 3, 192, 3, 128, 32, 0.015, megabytes=18, vocab_size=16_384),
    "gpu-1": Rung("gpu-1", 6, 384, 6, 512, 32, 0.015, megabytes=80, vocab_size=32_768),
    "gpu-2": Rung("gpu-2", 12, 768, 6, 1024, 32, 0.015, megabytes=160, vocab_size=65_536),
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
        raise SettingError("width must be a multiple of heads, and context at least 2.")
    if isinstance(preset, Rung) and preset.width // preset.heads % 2:
        raise SettingError("Rotary positions turn pairs, so width / heads must be even.")
    return preset
