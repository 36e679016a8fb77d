"""How many processors this process may really use."""

import os
from math import ceil
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def usable_processors(cgroups: Path = _CGROUPS) -> int:
    """The CPU affinity, cut down to a container's quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    # Control groups of version 2, then 1.
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(
                int, " ".join((cgroups / name).read_text() for name in names).split()
            )
        except (OSError, ValueError):  # no such hierarchy, or a quota of "max"
            continue
        if quota > 0:
            count = min(count, ceil(quota / period))
    return count
