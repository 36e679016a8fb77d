"""Compare a profile with an earlier one: whether it is slower, and which layers have changed.

Layers are matched by name. Timings are noisy, so a layer's change must be large both for the layer
and for the whole run.
"""

import json
from collections import Counter
from math import isfinite
from pathlib import Path
from typing import Any

from .._reading import decode, read_bytes
from .._writing.cells import short_names
from .._writing.text import Document
from ..runtime.network import InputError

# A layer's time has changed if it moved by both of these shares: of its own, and of the whole.
_OF_ITSELF, _OF_THE_WHOLE = 0.1, 0.01
_MOST_SHOWN = 10


def read_baseline(path: Path) -> Document:
    try:
        profile = json.loads(decode(path, read_bytes(path)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"'{path}' is not valid JSON: {error}") from None
    has_token = isinstance(profile, dict) and "token" in profile
    if not _is_profile(profile) or (has_token and not _is_profile(profile["token"])):
        raise InputError(f"'{path}' is not a profile; `nncli profile --format json` prints one")
    return dict(profile)


def _is_profile(profile: Any) -> bool:
    def is_time(row: Any, key: str) -> bool:
        time = row.get(key) if isinstance(row, dict) else None
        return isinstance(time, int | float) and 0 <= time < 1e15 and isfinite(time)

    if not isinstance(profile, dict) or not isinstance(rows := profile.get("layers"), list):
        return False
    has_median = is_time(profile.get("latency_ms"), "median") and profile["latency_ms"]["median"]
    return bool(has_median) and all(is_time(row, "time_ms") and "name" in row for row in rows)


def other_conditions(old: Document, new: Document) -> list[str]:
    """List the differences in threads and input shapes that make two profiles hard to compare."""

    def shapes(profile: Document) -> Any:
        inputs = profile.get("inputs")
        listed = inputs if isinstance(inputs, list) else []
        return json.dumps([one.get("shape") for one in listed if isinstance(one, dict)])

    pairs = {
        "threads": (old.get("threads"), new["threads"]),
        "input shapes": (shapes(old), shapes(new)),
    }
    return [
        f"the baseline's {key} were {a}, and are now {b}" for key, (a, b) in pairs.items() if a != b
    ]


def describe(path: Path, old: Document, new: Document, most: float | None) -> Document:
    """Compare two profiles. A language model must keep up in its decode step too."""
    found = _against(old, new)
    if "token" in old and "token" in new:
        found["token"] = _against(old["token"], new["token"])
    slowdown = max(found["slowdown"], found.get("token", found)["slowdown"])
    passed = None if most is None else slowdown <= most
    return {"file": str(path), **found, "max_slowdown": most, "passed": passed}


def _against(old: Document, new: Document) -> Document:
    before, after = (profile["latency_ms"]["median"] for profile in (old, new))
    earlier, later = _by_name(old["layers"]), _by_name(new["layers"])
    listed = sum(row["time_ms"] for row in old["layers"])
    # With --top, a profile lists only some of its layers.
    is_whole = not isinstance(total := old.get("layers_ms"), float) or listed >= 0.999 * total
    changes: list[Document] = []
    for key in {**later, **earlier}:
        was, now = earlier.get(key), later.get(key)
        change = _change(was, now, before)
        if change and (was or is_whole):
            times = {"baseline_ms": was and was["time_ms"], "time_ms": now and now["time_ms"]}
            kernels = {"baseline_kernel": was and _how(was), "kernel": now and _how(now)}
            changes.append({"name": key[0], "change": change, **times, **kernels})
    changes.sort(key=lambda one: (one["baseline_ms"] or 0) - (one["time_ms"] or 0))
    return {
        "baseline_ms": before,
        "median_ms": after,
        "slowdown": after / before - 1,
        "layers": changes,
    }


def _by_name(rows: list[Document]) -> dict[tuple[str, int], Document]:
    """Key the layers by name and count. Of those that share a name, the most work comes first."""

    def rank(row: Document) -> list[int]:
        numbers = [n if isinstance(n := row.get(key), int) else 0 for key in ("macs", "index")]
        return [-numbers[0], numbers[1]]

    counts: Counter[str] = Counter()
    keyed = {}
    for row in sorted(rows, key=rank):
        counts[name := str(row["name"])] += 1
        keyed[name, counts[name]] = row
    return keyed


def _how(row: Document) -> str:
    return f"{str(row.get('kernel')).partition(' (')[0]} on {row.get('backend')}"


def _change(was: Document | None, now: Document | None, whole: float) -> str | None:
    if was is None or now is None:
        return "new" if was is None else "gone"
    gap = now["time_ms"] - was["time_ms"]
    if abs(gap) > max(_OF_ITSELF * was["time_ms"], _OF_THE_WHOLE * whole):
        return "slower" if gap > 0 else "faster"
    return "other kernel" if _how(was) != _how(now) else None


def in_words(baseline: Document) -> list[str]:
    def part(subject: str, one: Document) -> str:
        share, times = one["slowdown"], (one["median_ms"], one["baseline_ms"])
        way = f"{abs(share):.1%} {'more' if share > 0 else 'less'}"
        return f"{subject} takes {times[0]:.4g} ms, {way} than the baseline's {times[1]:.4g} ms."

    lines = [part("A run", baseline)]
    lines += [part("A token", baseline["token"])] if "token" in baseline else []
    if baseline["passed"] is not None:
        verdict = "Passed: that is within" if baseline["passed"] else "Failed: that is beyond"
        lines.append(f"{verdict} --max-slowdown, which is {baseline['max_slowdown']:.1%}.")
    return lines


def show(baseline: Document) -> None:
    from .._writing.tables import ColumnKind, Page

    def cells(row: Document) -> list[str]:
        times = (
            "" if row[key] is None else f"{row[key]:.4g}" for key in ("baseline_ms", "time_ms")
        )
        kernels = row["baseline_kernel"], row["kernel"]
        how = f"; was {kernels[0]}, is {kernels[1]}" * (all(kernels) and len(set(kernels)) > 1)
        return [names[row["name"]], *times, row["change"] + how]

    page = Page(follows_another=True)
    for heading, part in (("Changed layer", baseline), ("In a token", baseline.get("token"))):
        if part and (rows := part["layers"]):
            names = short_names(row["name"] for row in rows)
            columns = {
                "Was ms": ColumnKind.NUMBER,
                "Is ms": ColumnKind.NUMBER,
                "Change": ColumnKind.PROSE,
            }
            page.table({heading: ColumnKind.NAME, **columns}, map(cells, rows[:_MOST_SHOWN]))
            if len(rows) > _MOST_SHOWN:
                page.lines(f"The first {_MOST_SHOWN} of {len(rows)}; --format json has them all.")
    page.lines(*in_words(baseline))
