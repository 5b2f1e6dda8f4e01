"""The settings that decide what a trainer is fed: curation, the mix, budgets and sampling."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.curate import check_curation, curate
from mutant_nb.corpus.read import as_corpus
from mutant_nb.corpus.scripts import script_name
from mutant_nb.errors import SettingError, check_name
from mutant_nb.tokenizer.backend import Backend
from mutant_nb.training.memory import MIN_GB, SampleSizes, default_limit, make_sample_sizes
from mutant_nb.training.mix.parity import check_dev, parity_shares
from mutant_nb.training.mix.weights import Mix, explicit_shares, temperature_shares

DATA_SETTINGS = ("curate", "mix", "temperature", "dev", "budgets", "sample", "memory_gb")
MIXES = ("proportional", "temperature", "parity")
DEFAULT_TEMPERATURE = 2.0


@dataclass(frozen=True)
class DataSettings:
    #: False, True, or the options of `curate`.
    curate: bool | Mapping[str, Any] = False
    #: A name in `MIXES`, or each language's share.
    mix: str | Mapping[str, float] = "proportional"
    temperature: float = DEFAULT_TEMPERATURE
    dev: Corpus | None = None
    budgets: Mapping[str, float] = field(default_factory=dict)
    sample: SampleSizes = field(default_factory=SampleSizes)
    #: Not stored: what it does to the text is, as `sample`.
    memory_gb: float | None = None

    @property
    def memory_limit(self) -> float:
        return self.memory_gb or default_limit()

    @property
    def is_weighted(self) -> bool:
        return self.mix != "proportional" or bool(self.budgets)

    def curated(self, corpus: Corpus) -> Corpus:
        options = self.curate if isinstance(self.curate, Mapping) else {}
        return curate(corpus, **options)[0] if self.curate else corpus

    def tuned(self, mix: Mix, train: Callable[[Mix], Backend]) -> Self:
        """With the shares that `parity` comes to, which then need no dev set."""
        if self.mix != "parity":
            return self
        return replace(self, mix=parity_shares(mix, self.dev, train), dev=None)

    def weighted(self, mix: Mix) -> Mix:
        if self.mix == "temperature":
            return mix.with_shares(temperature_shares(mix.sizes, self.temperature))
        if isinstance(self.mix, str):
            return mix
        return mix.with_shares(explicit_shares(mix.sizes, self.mix))

    def settings(self) -> dict[str, Any]:
        """Those that are in use."""
        found = {
            "curate": self.curate,
            "mix": self.mix != "proportional" and self.mix,
            "temperature": self.mix == "temperature" and self.temperature,
            "budgets": self.budgets,
            "sample": self.sample != SampleSizes()
            and {k: v for k, v in vars(self.sample).items() if v is not None},
        }
        return {name: value for name, value in found.items() if value}


def make_data_settings(given: Mapping[str, Any]) -> DataSettings:
    curate = given.get("curate", False)
    if isinstance(curate, Mapping):
        check_curation(**curate)
        curate = dict(curate) or True
    elif not isinstance(curate, bool):
        raise SettingError(f"curate must be true, false or a table of options; got {curate!r}.")

    mix = given.get("mix", "temperature" if "temperature" in given else "proportional")
    if isinstance(mix, str):
        check_name("mix", mix, MIXES)
    else:
        mix = _shares("mix", mix, '{"hi": 0.3}')
    for name, owner in {"temperature": "temperature", "dev": "parity"}.items():
        if name in given and mix != owner:
            raise SettingError(f"{name} applies only to mix={owner!r}. Drop one of them.")
    temperature = given.get("temperature", DEFAULT_TEMPERATURE)
    if not _is_positive(temperature) or temperature < 0.1:
        raise SettingError(f"temperature must be a number from 0.1 up; got {temperature!r}.")
    dev = as_corpus(given["dev"]) if "dev" in given else None
    if dev:
        check_dev(dev)

    budgets = {}
    if "budgets" in given:
        asked = _shares("budgets", given["budgets"], '{"Latin": 0.4, "Tamil": 0.6}')
        budgets = {script_name(name): share for name, share in asked.items()}
        if len(budgets) < max(2, len(asked)):
            raise SettingError(
                "budgets are shares among the scripts named: name two or more, once each."
            )
    limit = given.get("memory_gb")
    if limit is not None and not (_is_positive(limit) and limit >= MIN_GB):
        raise SettingError(f"memory_gb must be a number from {MIN_GB:g} up; got {limit!r}.")
    sample = make_sample_sizes(given.get("sample", {}))
    return DataSettings(curate, mix, float(temperature), dev, budgets, sample, limit)


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _shares(name: str, value: Any, example: str) -> dict[str, float]:
    if not isinstance(value, Mapping) or not value or not all(map(_is_positive, value.values())):
        raise SettingError(
            f"{name} must map names to numbers above 0, as in {example}; got {value!r}."
        )
    return {str(key): float(share) for key, share in value.items()}
