"""The cores and memory that this process may use, which a container or a batch job narrows."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ROOT = Path("/")


def cores() -> int:
    allowed = os.cpu_count() or 1
    with suppress(AttributeError):  # macOS has no affinity
        allowed = len(psutil.Process().cpu_affinity())
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_bytes() -> int:
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for [limit] in limits)])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our control group and each one above it that sets them."""
    with suppress(OSError):  # only Linux has control groups
        for line in (_ROOT / "proc/self/cgroup").read_bytes().splitlines():
            _, controllers, path = os.fsdecode(line).split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            # Version 1 has a tree for each controller. A container sees its group as the root.
            tree = _ROOT / "sys/fs/cgroup" / (controllers and controller)
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with suppress(OSError):
                    words = b" ".join((tree / group / name).read_bytes() for name in names).split()
                    if words and all(map(bytes.isdigit, words)):  # no limit is `max` or -1
                        yield list(map(int, words))
