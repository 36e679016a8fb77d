"""Plot a profile's roofline and its memory over time.

They are written directly as SVG, so that the page needs no plotting library.
"""

import html
from collections.abc import Callable, Iterable
from math import ceil, floor, log10, sqrt
from typing import NamedTuple

from .._writing.cells import quoted
from .._writing.terminal import plain
from .._writing.text import Document, abbreviated, byte_size
from .wording import milliseconds, of_peak, share_of_time

_WIDTH, _HEIGHT = 560, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, _WIDTH - 16, 16, _HEIGHT - 44


def escape(text: object) -> str:
    return html.escape(plain(str(text)))


class _Axis(NamedTuple):
    title: str
    ticks: dict[float, str]
    position: Callable[[float], float]


def _log_axis(title: str, values: Iterable[float], start: int, end: int) -> _Axis:
    powers = list(map(log10, values))
    low, high = floor(min(powers)), floor(max(powers)) + 1
    ticks = {
        10.0**n: abbreviated(10**n) if n >= 0 else f"{10.0**n:g}" for n in range(low, high + 1)
    }
    return _Axis(title, ticks, lambda x: start + (end - start) * (log10(x) - low) / (high - low))


def _linear_axis(
    title: str, largest: float, base: int, label: Callable[[float], str], start: int, end: int
) -> _Axis:
    """Make an axis whose ticks are round numbers in base 2 or 10."""
    unit = base ** floor(log10(largest / 5) / log10(base))
    step = next(unit * n for n in (1, 2, 5, 10) if largest / (unit * n) <= 6)
    count = ceil(largest / step)
    ticks = {step * n: label(step * n) for n in range(count + 1)}
    return _Axis(title, ticks, lambda x: start + (end - start) * x / (step * count))


def _frame(x: _Axis, y: _Axis, marks: Iterable[str]) -> str:
    parts = [
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{y.title} by {x.title}">'
    ]
    for value, label in x.ticks.items():
        at = x.position(value)
        parts.append(f'<path class="grid" d="M{at:.1f} {_TOP}V{_BOTTOM}"/>')
        parts.append(_text(at, _BOTTOM + 16, label))
    for value, label in y.ticks.items():
        at = y.position(value)
        parts.append(f'<path class="grid" d="M{_LEFT} {at:.1f}H{_RIGHT}"/>')
        parts.append(_text(_LEFT - 6, at + 4, label, "end"))
    parts.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, x.title))
    parts.append(f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 11, y.title)}</g>')
    return "\n".join([*parts, *marks, "</svg>"])


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def roofline(profile: Document) -> str:
    """Plot each layer's rate against its arithmetic intensity, or nothing if no layer has MACs."""
    rows = [row for row in profile["layers"] if row["peak_share"] and row["bytes"]]
    if not rows:
        return ""
    spots = [(row["macs"] / row["bytes"], row["macs"] / row["time_ms"] * 1e3) for row in rows]
    peaks = {row["arithmetic"]: profile["peak_macs_per_second"][row["arithmetic"]] for row in rows}
    highest, copies = max(peaks.values()), profile["copy_bytes_per_second"]
    ridges = [highest / speed for speed in copies.values()]
    x = _log_axis(
        "MACs per byte moved",
        [*(spot[0] for spot in spots), *ridges, min(ridges) / 3],
        _LEFT,
        _RIGHT,
    )
    y = _log_axis(
        "MACs per second",
        [*(spot[1] for spot in spots), highest * 1.5, highest / 10],
        _BOTTOM,
        _TOP,
    )

    def line(speed: float, low: float, high: float) -> str:
        """Return the path of a bandwidth's roof, between two rates."""
        return "L".join(
            f"{x.position(rate / speed):.1f} {y.position(rate):.1f}" for rate in (low, high)
        )

    marks = []
    for name, speed in copies.items():
        low = max(min(y.ticks), min(x.ticks) * speed)
        marks.append(f'<path class="roof {name}" d="M{line(speed, low, highest)}"/>')
    for name, peak in peaks.items():
        start = max(x.position(peak / max(copies.values())), _LEFT)
        marks.append(f'<path class="roof" d="M{start:.1f} {y.position(peak):.1f}H{_RIGHT}"/>')
        marks.append(_text(_RIGHT - 4, y.position(peak) - 5, f"{name} peak", "end"))
    for row, (intensity, rate) in zip(rows, spots, strict=True):
        radius = 2.5 + 14 * sqrt(share_of_time(row, profile))
        time = milliseconds(row["time_ms"], profile)
        tip = f"{quoted(row['name'])}: {time} ms, {of_peak(row)} of the peak"
        circle = f'cx="{x.position(intensity):.1f}" cy="{y.position(rate):.1f}" r="{radius:.1f}"'
        marks.append(f'<circle class="mark" {circle}><title>{escape(tip)}</title></circle>')
    return _frame(x, y, marks)


def memory_over_time(profile: Document) -> str:
    """Plot the bytes that are alive in each layer, or nothing if no tensor lies between layers."""
    peak = profile["memory_peak"]
    if not peak or not profile["layers_ms"]:
        return ""
    x = _linear_axis("Milliseconds", profile["layers_ms"], 10, "{:g}".format, _LEFT, _RIGHT)
    largest = max(profile["arena_bytes"], peak["bytes"], 64) * 1.1
    y = _linear_axis("Bytes alive", largest, 2, lambda size: byte_size(int(size)), _BOTTOM, _TOP)
    marks, now = [], 0.0
    for row in profile["layers"]:
        left, top = x.position(now), y.position(row["live_bytes"])
        now += row["time_ms"]
        width, height = x.position(now) - left, _BOTTOM - top
        box = f'x="{left:.2f}" y="{top:.1f}" width="{width:.2f}" height="{height:.1f}"'
        tip = escape(f"{quoted(row['name'])}: {byte_size(row['live_bytes'])}")
        marks.append(f'<rect class="mark" {box}><title>{tip}</title></rect>')
    arena = y.position(profile["arena_bytes"])
    marks.append(f'<path class="roof" d="M{_LEFT} {arena:.1f}H{_RIGHT}"/>')
    marks.append(_text(_RIGHT - 4, arena - 5, "in all", "end"))
    return _frame(x, y, marks)
