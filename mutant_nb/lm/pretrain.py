"""One model trained from scratch, stored by what it was made from."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.overlap import unseen
from mutant_nb.errors import CorpusError, ResultsError, notify, plural
from mutant_nb.lm.fit import Schedule, fit
from mutant_nb.lm.likelihood import bpb_rows
from mutant_nb.lm.model import LanguageModel, hardware, new_model
from mutant_nb.lm.presets import Preset
from mutant_nb.lm.rows import as_results
from mutant_nb.lm.windows import shuffled, stream
from mutant_nb.results import load_results, save_results
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.files import PathLike, check_folder, digest
from mutant_nb.tokenizer.tokenizer import Tokenizer

# Raise it when the loop or the model changes, so that old runs are neither resumed nor ranked.
TRAINING_VERSION = 1


def runs_folder(given: PathLike | None) -> Path:
    folder = Path(given).expanduser() if given else cached("models")
    check_folder(folder)
    return folder


def held_out(validation: Corpus, text: Corpus) -> Corpus:
    """`validation`, less what the model will be trained on."""
    kept = unseen(validation, text)
    if not kept:
        raise CorpusError(f"{validation.name}: all of it is in the training text. Give other text.")
    if seen := len(validation) - len(kept):
        notify(f"Left out {plural(seen, 'document')} of {validation.name} found in training.")
    return kept


def _recalled(path: Path) -> pl.DataFrame | None:
    """A finished run's results, unless they are damaged. The first release stored no checksum."""
    with suppress(ResultsError):
        stored = load_results(path)
        rows = stored.drop("checksum", strict=False)
        if "checksum" not in stored or set(stored["checksum"]) == {digest(rows.write_csv())}:
            return rows
    return None


@dataclass(frozen=True)
class Run:
    experiment: str
    tokenizer: Tokenizer
    text: Corpus
    preset: Preset
    seed: int
    folder: Path
    #: Arguments of `Tokenizer.sample`, for the training text only.
    sampling: dict[str, Any] = field(default_factory=dict)
    rate_multiple: float = 1.0

    @property
    def settings(self) -> dict[str, object]:
        """For the signature. Runs that share `training` may be ranked together."""
        return {
            "model": self.tokenizer.fingerprint,
            "experiment": self.experiment,
            "preset": self.preset.name,
            "training": digest(TRAINING_VERSION, self.text.fingerprint, asdict(self.preset)),
            **self.sampling,
            "rate": self.rate_multiple,
            "seed": self.seed,
        }

    def train(self) -> tuple[LanguageModel, list[float]]:
        """The model and its train BPB at each step. A finished run is only loaded."""
        preset, model = self.preset, new_model(self.tokenizer, self.preset, self.seed)
        rate = preset.learning_rate * self.rate_multiple
        schedule = Schedule(preset.context, preset.batch, rate, self.seed, preset.steps)
        ids = stream(
            self.tokenizer,
            shuffled(self.text),
            model.boundary,
            self.sampling and self.sampling | {"seed": self.seed},
            enough=preset.steps * preset.batch * preset.context or np.inf,
        )
        return model, fit(model, ids, schedule, self.folder / f"{digest(self.settings)}.pt")

    def results(self, name: str, validation: Corpus, curve: bool = False) -> pl.DataFrame:
        """Validation `bpb` at the last step and, with `curve`, `train_bpb` at every one."""
        path = self.folder / f"{digest(self.settings, validation.fingerprint, curve)}.parquet"
        if (rows := _recalled(path)) is None:
            model, history = self.train()
            settings: dict[str, Any] = self.settings | {"hardware": hardware()}
            rows = bpb_rows(replace(model, name=name), validation, self.preset.context, settings)
            steps = [
                {"metric": "train_bpb", "value": value, "step": step, "n": self.preset.batch}
                | {"tokenizer": name, "dataset": validation.name}
                for step, value in enumerate(history if curve else [], 1)
            ]
            rows = rows.with_columns(step=pl.lit(len(history), pl.Int64))
            rows = pl.concat([rows, as_results(steps, **settings)])
            checked = rows.with_columns(checksum=pl.lit(digest(rows.write_csv())))
            save_results(checked, path, overwrite=True)  # a file of this name is ours, if damaged
        return rows.with_columns(
            tokenizer=pl.lit(name),
            dataset=pl.lit(f"{validation.name}, {self.experiment} {self.preset.name}"),
            seed=pl.lit(self.seed, pl.Int64),
        )
