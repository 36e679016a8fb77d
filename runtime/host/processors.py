"""This module counts the processors that the process may use, for the default number of threads.

A container often sees all of the host's processors but has a cgroup quota of a few. More threads
than that quota would only be throttled.
"""

import os
from collections.abc import Iterator
from math import ceil
from pathlib import Path, PurePosixPath

from .system import processor_count

# The files that hold a control group's quota and period, in version 2 and in version 1.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_processors(root: Path = Path("/")) -> int:
    """Return the processor count, capped by the quota of the process's cgroup and its ancestors."""
    return min([processor_count(), *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """Yield each quota that applies to the process, rounded up to whole processors."""
    groups = _cgroups(root)
    for controller, names in _QUOTA_FILES.items():
        innermost = PurePosixPath(groups.get(controller, "").lstrip("/"))
        for group in (innermost, *innermost.parents):
            folder = root / "sys/fs/cgroup" / controller / group
            try:
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
            except (OSError, ValueError):  # The file is not visible here, or the quota is "max".
                continue
            if quota > 0:
                yield ceil(quota / period)


def _cgroups(root: Path) -> dict[str, str]:
    """Return the process's cgroup for each controller. Version 2's controller has no name."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:  # Only Linux has this file.
        return {}
    entries = (line.split(":", 2) for line in lines)
    return {name: group for _, names, group in entries for name in names.split(",")}
