"""Muon (Jordan et al. 2024): momentum, with each matrix's update made nearly orthogonal."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import torch

MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.7750, 2.0315)  # the authors' coefficients, for five rounds


def orthogonalized(matrices: Any, dtype: Any) -> Any:
    """A stack of matrices with the same singular vectors, and singular values near 1."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalized(matrices.mT, dtype).mT
    a, b, c = _QUINTIC
    x = (matrices / (matrices.norm(dim=(-2, -1), keepdim=True) + 1e-12)).to(dtype).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):  # type: ignore[misc]
    """torch's own always computes in bfloat16, which is very slow where it is emulated."""

    def __init__(self, matrices: Iterable[Any], rate: float, dtype: Any) -> None:
        alike = groupby(sorted(matrices, key=lambda m: m.shape), lambda m: m.shape)
        super().__init__([{"params": list(group)} for _, group in alike], {"lr": rate})
        self.dtype = dtype

    def step(self) -> None:
        for group in self.param_groups:
            matrices = group["params"]
            gradients, state = torch.stack([m.grad for m in matrices]), self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            ahead = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
            rows, columns = matrices[0].shape
            rate = group["lr"] * max(1, rows / columns) ** 0.5
            for matrix, update in zip(matrices, orthogonalized(ahead, self.dtype), strict=True):
                matrix.detach().sub_(update, alpha=rate)
