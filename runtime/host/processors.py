"""How many processors this process may really use."""

import os
from collections.abc import Iterator
from math import ceil
from pathlib import Path, PurePosixPath

from .system import processor_count

# The files that hold a control group's quota and period, in version 2 and in version 1.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_processors(root: Path = Path("/")) -> int:
    """The CPU affinity, cut down to the least quota of the process's group and those above it."""
    return min([processor_count(), *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    groups = _own_groups(root)
    for controller, names in _QUOTA_FILES.items():
        own = PurePosixPath(groups.get(controller, "").lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controller / group
            try:
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
            except (OSError, ValueError):  # a container does not see it, or the quota is "max"
                continue
            if quota > 0:
                yield ceil(quota / period)


def _own_groups(root: Path) -> dict[str, str]:
    """By controller. That of version 2 has no name."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:  # not Linux
        return {}
    entries = (line.split(":", 2) for line in lines)
    return {name: group for _, names, group in entries for name in names.split(",")}
