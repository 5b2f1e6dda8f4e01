"""Train only some rows of the embeddings and the head, at the cost of only those."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.utils.parametrize import register_parametrization

from mutant_nb.lm.hardware import has_bfloat16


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
