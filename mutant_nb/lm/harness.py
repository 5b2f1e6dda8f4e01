"""A model class for lm-evaluation-harness that scores the join of a question and its answer.

`python -m mutant_nb.lm.harness` is `lm_eval`, with this class as the model `mutant-nb`.
"""

import os
from collections import defaultdict
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from mutant_nb.errors import require
from mutant_nb.lm.model import open_tokenizer
from mutant_nb.lm.presets import device
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.load import load

require("harness", "lm_eval", "accelerate")

from lm_eval.api.registry import register_model  # noqa: E402
from lm_eval.models.huggingface import HFLM  # noqa: E402

Ids = tuple[int, ...]
_LONGEST = 64  # tokens at a question's end that one token could stand for


class HarnessModel(HFLM):  # type: ignore[misc]
    """The harness's `hf` model, with the same arguments, made right for multi-word tokens.

    >>> lm_eval.simple_evaluate(HarnessModel("moved/"), tasks=["arc_easy"])

    An answer's probability is that of the whole text, as the tokenizer spells it, over that of the
    question. A question may end where a token does, or inside one that runs on into the next word,
    so its probability sums over both. Without multi-word tokens, the scores are those of `hf`.
    """

    def __init__(self, pretrained: Any, **options: Any) -> None:
        if isinstance(pretrained, str | os.PathLike) and Path(pretrained).expanduser().is_dir():
            pretrained = str(Path(pretrained).expanduser())
            options["tokenizer"] = options.get("tokenizer") or open_tokenizer(pretrained)
        super().__init__(pretrained, **{"device": str(device())} | options)
        self._scores = lru_cache(16)(self._score)  # a question's choices come together

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = False) -> list[Any]:
        encoded = [self._encode(*request.args) for request in requests]
        jobs = [(None, [*whole[:same]], [*whole[same:]]) for _, whole, same in encoded]
        scores, results = self._loglikelihood_tokens(jobs, disable_tqdm=disable_tqdm), []
        with progress("Scoring joins", len(requests), "answer") as bar:
            for request, ids, (score, greedy) in zip(requests, encoded, scores, strict=True):
                results.append((score - self._question(*ids), greedy))
                self.cache_hook.add_partial("loglikelihood", request.args, results[-1])
                bar.update()
        return results

    def _encode(self, question: str, answer: str) -> tuple[Ids, Ids, int]:
        """The question's ids, the whole text's, and how many of the first they share."""
        asked, whole = self.tok_encode(question.rstrip()), self.tok_encode(question + answer)
        # One token may stand for all of a question, and something has to come before that token.
        if (self._running_on or asked[:1] != whole[:1]) and whole[:1] != [self.prefix_token_id]:
            asked, whole = [self.prefix_token_id, *asked], [self.prefix_token_id, *whole]
        asked = asked or whole[:1]
        return tuple(asked), tuple(whole), min(_shared(asked, whole), len(whole) - 1)

    def _question(self, asked: Ids, whole: Ids, same: int) -> float:
        """ln p of the question's text, given its first `same` tokens."""
        endings = self._endings(asked)
        if same < len(asked):  # the whole text's own way through the question's end counts too
            sizes = np.cumsum([len(self._spelled[i]) for i in whole[same:]])
            rest = sum(len(self._spelled[i]) for i in asked[same:])
            last = min(same + int(np.searchsorted(sizes, rest)), len(whole) - 1)
            endings[whole[:last]].add(whole[last])
        elif not endings:
            return 0.0
        endings[asked[:-1]].add(asked[-1])
        start = min(same, *(_shared(asked, before) for before in endings))
        ways = []
        for before, lasts in endings.items():
            own = asked[: len(before)] == before  # then one pass over the question serves
            logs = self._scores(asked[:-1] if own else before)
            place = len(logs) - (len(asked) - len(before) if own else 1)
            path = logs[range(place - len(before) + start, place), before[start:]].sum()
            ways.append(path + logs[place, sorted(lasts)].logsumexp(0))
        logs = self._scores(asked[:-1])[start - len(asked) :]
        given = logs[range(same - start), asked[start:same]].sum()
        return float(torch.stack(ways).logsumexp(0) - given)

    def _endings(self, asked: Ids) -> defaultdict[Ids, set[int]]:
        """The tokens that could end the question and run on, by the ids before them."""
        found, tail = defaultdict[Ids, set[int]](set), b""
        for place in range(len(asked) - 1, max(0, len(asked) - _LONGEST), -1):
            token = self._spelled[asked[place]]
            for cut in range(len(token)):
                if lasts := self._running_on.get(token[cut:] + tail):
                    head = self.tok_encode(token[:cut].decode(errors="ignore"), False)
                    if b"".join(self._spelled[i] for i in head) == token[:cut]:
                        found[(*asked[:place], *head)].update(lasts)
            tail = token + tail
        return found

    def _score(self, ids: Ids) -> Any:
        """ln p of every token after each of the last few ids."""
        given = torch.tensor([ids[-self.max_length :]], device=self.device)
        return self._model_call(given)[0, -2 * _LONGEST :].float().log_softmax(1)

    @cached_property
    def _spelled(self) -> list[bytes]:
        return list(load(self.tokenizer).vocabulary["bytes"])

    @cached_property
    def _running_on(self) -> dict[bytes, list[int]]:
        """The multi-word tokens, under each beginning of theirs that ends with a word."""
        texts = pl.Series([token.decode(errors="replace") for token in self._spelled])
        found = defaultdict(list)
        for index in texts.str.contains(r"\S ").arg_true():
            words = self._spelled[index].split(b" ")
            for count in range(1, len(words)):
                if words[count - 1].strip():
                    found[b" ".join(words[:count])].append(index)
        return dict(found)


def _shared(first: Any, second: Any) -> int:
    size = min(len(first), len(second))
    return int(np.argmax([*np.not_equal(first[:size], second[:size]), True]))


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    register_model("mutant-nb")(HarnessModel)
    cli_evaluate()
