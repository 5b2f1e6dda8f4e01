"""The ladder's network, its optimiser and its training step.

The network is `transformers`' NanoChat: rotary positions, RMS norm, normalised queries and keys,
a squared ReLU and an untied head. Muon trains the layers, and Adam the embeddings and the head.
"""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import Any

import torch
import transformers

from mutant_nb.lm.presets import Preset, has_bfloat16
from mutant_nb.lm.windows import UNSCORED
from mutant_nb.tokenizer.segmenter import Integers

MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.7750, 2.0315)  # the authors' coefficients, for five rounds
# Adam's rates, as multiples of Muon's. The head's is for a width of 128, and falls with its root.
EMBEDDING_RATE, HEAD_RATE = 25.0, 0.8
BETAS = (0.5, 0.999)
WARM_UP, DECAY = 0.02, 0.5  # of the steps
_WORTH_COMPILING = 3e12  # FLOPs in the layers
_LOGITS = {"cpu": 2**24}  # held at once, within a factor of two
_ACCELERATOR_LOGITS = 2**28
# Tokens × layers × width whose activations are kept at once. Each takes about 100 bytes.
_ACTIVATIONS = 40_000_000


def new_network(rows: int, boundary: int, preset: Preset) -> Any:
    """The head and the output projections start at zero. The layers are drawn before the
    embeddings, so that one seed gives the same layers whatever the vocabulary."""
    config = transformers.NanoChatConfig(
        vocab_size=rows + -rows % 64,  # which multiplies faster
        hidden_size=preset.width,
        intermediate_size=4 * preset.width,
        num_hidden_layers=preset.layers,
        num_attention_heads=preset.heads,
        num_key_value_heads=preset.heads,
        max_position_embeddings=preset.context,
        final_logit_softcapping=None,
        tie_word_embeddings=False,
        bos_token_id=boundary,
        eos_token_id=boundary,
        pad_token_id=None,
    )
    with torch.random.fork_rng(devices=[]):
        network = transformers.NanoChatForCausalLM(config)
    for name, weight in network.model.layers.named_parameters():
        writes = "o_proj" in name or "fc2" in name
        weight.data.normal_(0, 0 if writes else preset.width**-0.5)
    network.model.embed_tokens.weight.data.normal_()
    network.lm_head.weight.data.zero_()
    return network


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
    """Momentum, with each matrix's update made nearly orthogonal (Jordan et al. 2024).

    torch's own always computes in bfloat16, which is very slow where it is emulated.
    """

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


def _trapezoid_rate(step: int, steps: int) -> float:
    return min((step + 1) / (WARM_UP * steps), 1, (steps - step) / (DECAY * steps))


def _run_layer(layer: Any, states: Any, mask: Any, rotation: Any) -> Any:
    return layer(states, attention_mask=mask, position_embeddings=rotation)


@cache
def _compiled_layer(device: Any) -> Any:
    """`_run_layer`, compiled if this machine can: that takes a C++ compiler, or Triton on a GPU."""
    try:
        torch.compile(lambda x: x * x + 1)(torch.ones(2, device=device))
    except Exception:  # each missing tool raises its own
        return _run_layer
    return torch.compile(_run_layer, dynamic=False)


class MuonLearner:
    """A `fit.Learner` for this network. The `tokens` to come decide whether it compiles."""

    def __init__(self, network: Any, rate: float, tokens: int) -> None:
        self.network, self.device, body = network, network.device, network.model
        self.dtype = torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        head_rate = rate * HEAD_RATE * (128 / network.config.hidden_size) ** 0.5
        tables = [
            {"params": [body.embed_tokens.weight], "lr": rate * EMBEDDING_RATE},
            {"params": [network.lm_head.weight], "lr": head_rate},
        ]
        self.optimizers = [
            Muon(body.layers.parameters(), rate, self.dtype),
            torch.optim.Adam(tables, betas=BETAS, eps=1e-10, fused=True),
        ]
        self.rates = [[group["lr"] for group in o.param_groups] for o in self.optimizers]
        work = 6 * tokens * sum(weight.numel() for weight in body.layers.parameters())
        self.run_layer = _compiled_layer(self.device) if work > _WORTH_COMPILING else _run_layer
        rows = network.config.vocab_size
        at_once = 1 << (_LOGITS.get(self.device.type, _ACCELERATOR_LOGITS) // rows).bit_length()
        self.logits = torch.empty(at_once, rows, dtype=self.dtype, device=self.device)
        if self.device.type == "cpu":  # where the fused kernel is the slower one for short windows
            network.set_attn_implementation("eager")

    def state_dict(self) -> Any:
        return [optimizer.state_dict() for optimizer in self.optimizers]

    def load_state_dict(self, states: Any) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)

    def step(self, inputs: Integers, targets: Integers, step: int, steps: int) -> Any:
        nats = self.backward(inputs, targets)
        for optimizer, rates in zip(self.optimizers, self.rates, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * _trapezoid_rate(step, steps)
            optimizer.step()
            optimizer.zero_grad()
        return nats

    def backward(self, inputs: Integers, targets: Integers) -> Any:
        """Add up the gradients of the mean loss, a few windows at a time. Returns the nats."""
        x, y = (torch.as_tensor(a, device=self.device).long() for a in (inputs, targets))
        config, count, parts = self.network.config, (y != UNSCORED).sum(), []
        window = x.shape[1] * config.num_hidden_layers * config.hidden_size
        rows = max(1, _ACTIVATIONS // window)
        for ids, wanted in zip(x.split(rows), y.split(rows), strict=True):
            states = self._final_states(ids)
            flat = states.detach().flatten(0, 1).to(self.dtype)
            nats, gradient = self._head(flat, wanted.flatten(), count)
            states.backward(gradient.view_as(states))
            parts.append(nats.view_as(wanted))
        return torch.cat(parts)

    def _final_states(self, ids: Any) -> Any:
        """The network's own forward pass, written out so that one compiled layer serves all."""
        body, places = self.network.model, torch.arange(ids.shape[1], device=self.device)
        states = body.norm(body.embed_tokens(ids))
        rotation, mask = body.rotary_emb(states, position_ids=places[None]), None
        if self.device.type == "cpu":
            mask = torch.where(places > places[:, None], -1e9, 0.0)[None, None]
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            for layer in body.layers:
                states = self.run_layer(layer, states, mask, rotation)
        return body.norm(states)

    def _head(self, states: Any, targets: Any, count: Any) -> tuple[Any, Any]:
        """The head is most of the work, so its gradient is by hand: p, less 1 at the target."""
        weight, size = self.network.lm_head.weight, len(self.logits)
        rows = weight.detach().to(self.dtype)
        columns, total = rows.T.contiguous(), torch.zeros(rows.T.shape, device=self.device)
        scored, targets = targets != UNSCORED, targets.clamp(min=0)
        states, hits, gradients = states * scored[:, None], [], []
        for part, wanted in zip(states.split(size), targets.split(size), strict=True):
            p = torch.mm(part, columns, out=self.logits[: len(part)])
            places = torch.arange(len(part), device=self.device), wanted
            hits.append(torch.softmax(p, 1, out=p)[places])
            p[places] = hits[-1] - 1
            gradients.append(p @ rows)
            total += part.T @ p
        total = total.div_(count).T.contiguous()
        weight.grad = total if weight.grad is None else weight.grad.add_(total)
        nats = -torch.cat(hits).float().clamp(min=1e-30).log()
        return nats * scored, torch.cat(gradients) * (scored / count)[:, None]
