"""Make bars and short names, for tables and sentences that have little room."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from .terminal import shortened

_EIGHTHS = " ▏▎▍▌▋▊▉"
_LONGEST_QUOTED = 60
_MOST_LISTED = 3
_FEWEST_SHARERS = 3


def bar(share: float, width: int) -> str:
    eighths = round(8 * width * min(max(share, 0), 1))
    if "utf" not in (sys.stdout.encoding or "").lower():
        return "#" * round(eighths / 8)
    return ("█" * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip()


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Return each name without the folders that it shares with many others.

    TFLite joins the names of fused nodes with semicolons, and the first tells most.
    """
    paths = {name: (name.partition(";")[0].strip("/") or name).split("/") for name in names}
    for end in (0, 0, 0, -1, -1):
        counts = Counter(path[end] for path in paths.values() if path[1:])
        least = max(_FEWEST_SHARERS, len(paths) // 2 if end == 0 else 0)
        shared = {folder for folder, count in counts.items() if count >= least}
        shorter = {
            name: (path[:-1] if end else path[1:]) if path[1:] and path[end] in shared else path
            for name, path in paths.items()
        }
        if len(set(map(tuple, shorter.values()))) == len(set(map(tuple, paths.values()))):
            paths = shorter
    return {name: "/".join(path) for name, path in paths.items()}


def quoted(name: str) -> str:
    return f"'{shortened(name.partition(';')[0] or name, _LONGEST_QUOTED)}'"


def listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if items[_MOST_LISTED:] else ""
    return ", ".join(items[:_MOST_LISTED]) + more


def is_wide() -> bool:
    """Return whether there is room for columns that 80 characters do not hold, as in a pipe."""
    return shutil.get_terminal_size((120, 0)).columns >= 120
