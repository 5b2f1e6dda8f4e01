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
from mutant_nb.lm import checkpoints
from mutant_nb.lm.fit import Schedule, fit
from mutant_nb.lm.hardware import hardware
from mutant_nb.lm.ladder import MuonLearner
from mutant_nb.lm.likelihood import bpb_rows
from mutant_nb.lm.model import LanguageModel, new_model
from mutant_nb.lm.presets import Preset, Rung
from mutant_nb.lm.rows import as_results
from mutant_nb.lm.windows import passages, shuffled, stream
from mutant_nb.metrics.costs import body_parameters, training_flops
from mutant_nb.results import load_results, save_results
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.files import PathLike, check_folder, digest
from mutant_nb.tokenizer.backend import Integers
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
    #: On the ladder, the steps to take if not those of `text`, and other text to fill them with.
    steps: int | None = None
    extra: Corpus | None = None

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
            **({"steps": self.steps} if self.steps else {}),
            **({"extra": self.extra.fingerprint} if self.extra else {}),
            "seed": self.seed,
        }

    @property
    def step_flops(self) -> float:
        preset, size = self.preset, self.tokenizer.vocab_size
        body = body_parameters(preset.width, preset.layers)
        return float(preset.batch * preset.context * training_flops(body, size, preset.width))

    def train(self) -> tuple[LanguageModel, list[float]]:
        """The model and its train BPB at each step. A finished run is only loaded."""
        preset, model = self.preset, new_model(self.tokenizer, self.preset, self.seed)
        path = self.folder / f"{digest(self.settings)}.pt"
        history, unfinished = checkpoints.restore(path, model.network)
        if history and unfinished is None:
            return model, history
        rate = preset.learning_rate * self.rate_multiple
        if isinstance(preset, Rung):
            ids = self._paired_ids(model.boundary)
            schedule = Schedule(preset.context, preset.batch, rate, None)
            learner = MuonLearner(model.network, rate, len(ids))
            return model, fit(model, ids, schedule, path, learner)
        enough = preset.steps * preset.batch * preset.context or np.inf
        ids = self._ids(shuffled(self.text), model.boundary, enough)
        schedule = Schedule(preset.context, preset.batch, rate, self.seed, preset.steps)
        return model, fit(model, ids, schedule, path)

    def _ids(self, texts: pl.Series, boundary: int, enough: float = np.inf) -> Integers:
        sampling = self.sampling and self.sampling | {"seed": self.seed}
        return stream(self.tokenizer, texts, boundary, sampling, enough)

    def _paired_ids(self, boundary: int) -> Integers:
        """Whole steps. Text is cut or added at the start, so that paired runs end on the same."""
        ids = self._ids(passages(self.text, self.seed), boundary)
        per_step = self.preset.batch * self.preset.context
        wanted = (self.steps or max(1, (len(ids) - 1) // per_step)) * per_step + 1
        if self.extra and wanted > len(ids):
            extra = self._ids(passages(self.extra, self.seed), boundary, wanted - len(ids))
            ids = np.concatenate([extra, ids])
        if wanted > len(ids):
            notify(
                f"The text gives {self.tokenizer.name} {len(ids):,} tokens and the run takes "
                f"{wanted:,}, so some of it repeats. Add text, or lower the preset's megabytes."
            )
        return np.resize(ids[::-1], wanted)[::-1].copy()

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
            if isinstance(self.preset, Rung):
                steps += [
                    {"metric": "train_flops", "value": len(history) * self.step_flops, "n": 1}
                    | {"tokenizer": name, "dataset": validation.name, "step": len(history)}
                ]
            rows = rows.with_columns(step=pl.lit(len(history), pl.Int64))
            rows = pl.concat([rows, as_results(steps, **settings)])
            checked = rows.with_columns(checksum=pl.lit(digest(rows.write_csv())))
            save_results(checked, path, overwrite=True)  # a file of this name is ours, if damaged
        return rows.with_columns(
            tokenizer=pl.lit(name),
            dataset=pl.lit(f"{validation.name}, {self.experiment} {self.preset.name}"),
            seed=pl.lit(self.seed, pl.Int64),
            signature=pl.col("signature") + "|paired:yes" * isinstance(self.preset, Rung),
        )
