"""Where models run, and in which precision."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def device() -> Any:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def hardware() -> str:
    if device().type == "cuda":
        return str(torch.cuda.get_device_name())
    if device().type != "cpu":
        return str(device().type)
    threads = torch.get_num_threads()
    name = _cpu().get("cpu_name") or platform.machine()
    return f"{name}, {threads} thread{'s' * (threads > 1)}"


def has_bfloat16(device: Any) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(_cpu().get("avx512_bf16") or _cpu().get("amx_bf16"))


def serving_dtype() -> Any:
    """A GPU serves in 16 bits."""
    if device().type != "cuda":
        return torch.float32
    return torch.bfloat16 if has_bfloat16(device()) else torch.float16


def _cpu() -> Any:
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the CPU's generator for a while. `torch.manual_seed` would reseed every GPU too."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
