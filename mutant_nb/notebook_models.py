"""What the language-model notebooks start from: their text, tokenizers and output folder."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import torch
import transformers

from mutant_nb.corpus.corpus import Corpus, corpus_of, sample_evenly
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.corpus.languages import choose_languages
from mutant_nb.lm.model import open_network
from mutant_nb.lm.presets import device
from mutant_nb.lm.windows import shuffled
from mutant_nb.notebook import (
    first_documents,
    listed,
    open_for_training,
    results_folder,
    training_bytes,
)
from mutant_nb.results import save_results
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.load import load_all
from mutant_nb.tokenizer.save import claim_folder, source_paths
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.algorithms import ALGORITHMS
from mutant_nb.training.recipe import make_recipe, shared_settings
from mutant_nb.training.sweep import trained_once


@dataclass(frozen=True)
class Setup:
    train: Corpus
    validation: Corpus
    folder: Path
    is_starter: bool
    overwrite: bool = False

    @property
    def runs(self) -> Path:
        return self.folder / ".cache" / "models"

    def tokenizer(
        self,
        source: str,
        size: int,
        megabytes: float,
        name: str = "",
        within: str = "",
        **settings: Any,
    ) -> Tokenizer:
        """An algorithm trained on this text, or anything that `load` takes.

        It is saved under `trained/`, in the folder `within` if one is given.
        """
        if source not in ALGORITHMS:
            return load_all([source], also_valid=ALGORITHMS, skip=False)[0]
        recipe = make_recipe(shared_settings(source, **{"vocab_size": size} | settings))
        claim_folder(folder := self.folder / "trained" / within / (name or source), self.overwrite)
        text = sample_evenly(self.train, training_bytes(megabytes))
        tokenizer, _ = trained_once(text, recipe, name or source)
        tokenizer.save(folder, overwrite=self.overwrite)
        return tokenizer

    def saved(self, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
        results = pl.concat(tables).unique(maintain_order=True)
        save_results(results, self.folder / "results.parquet")
        return results


def set_up(
    kind: str,
    data: PathLike,
    languages: str | Iterable[str],
    documents: int,
    out: PathLike,
    overwrite: bool = False,
    model: object = None,
) -> Setup:
    """The training text in these languages, and the first `documents` of each one's test text.

    Given the `model` to start from, it also checks that the new one can be saved in `out/model`.
    """
    train, opened = open_for_training(data)
    train = train.select(choose_languages(listed(languages, train.languages), train.languages))
    inputs = [opened.folders, source_paths(model)]
    folder = results_folder(
        out, kind, str(data), train.languages, overwrite=overwrite, inputs=inputs
    )
    if model:
        claim_folder(folder / "model", overwrite, inputs, network=True)
    if kind == "swap":  # It sets validation BPB against train BPB, so both need text of one kind.
        train, held = hold_out(train, train.languages)
        chosen = {code: shuffled(held.select([code])).head(documents) for code in held.languages}
        validation = corpus_of(chosen, held.name)
    else:
        validation = first_documents(opened, train.languages, documents)
    return Setup(train, validation, folder, not opened.folder, overwrite)


def answers(model: PathLike, prompts: list[str], tokens: int = 48) -> list[str]:
    """The greedy answer to each prompt, by `transformers` alone, in a chat if it has a template."""
    where, found = str(Path(model).expanduser()), []
    tokenizer = transformers.AutoTokenizer.from_pretrained(where, trust_remote_code=False)
    network = open_network(where).to(device())
    with progress("Chatting", len(prompts), "prompt") as bar:
        for prompt in prompts:
            if chats := bool(tokenizer.chat_template):
                turn = [{"role": "user", "content": prompt}]
                prompt = tokenizer.apply_chat_template(
                    turn, add_generation_prompt=True, tokenize=False
                )
            ids = tokenizer(prompt, add_special_tokens=not chats, return_tensors="pt").input_ids
            ids = ids.to(network.device)
            written = network.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, do_sample=False
            )
            found.append(tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True))
            bar.update()
    return found
