"""Render a profile as one HTML file, which needs nothing from elsewhere."""

from importlib.resources import files
from pathlib import PurePath
from string import Template

from .._writing.cells import quoted, short_names
from .._writing.text import Document, byte_size
from . import plots
from . import wording as text
from .plots import escape


def render(profile: Document) -> str:
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    findings = "".join(f"<li>{escape(finding['text'])}</li>" for finding in profile["findings"])
    longest = max((row["time_ms"] for row in profile["layers"]), default=0) or 1
    names = short_names(row["name"] for row in profile["layers"])
    tensors = (profile["memory_peak"] or {}).get("tensors", [])
    return Template(template).substitute(
        title=escape(PurePath(profile["model"]).name),
        summary="".join(_figures(*block) for block in text.summary(profile).items()),
        findings=findings or "<li>Nothing stands out.</li>",
        roofline=plots.roofline(profile) or "<p>No layer multiplies and accumulates.</p>",
        memory=plots.memory_over_time(profile) or "<p>No tensor lies in an arena.</p>",
        alive=", ".join(f"{escape(quoted(t['name']))} ({byte_size(t['bytes'])})" for t in tensors)
        or "none",
        rows="\n".join(
            _row(row, names[row["name"]], profile, longest) for row in profile["layers"]
        ),
        footnote=escape(text.footnote(profile["layers"]) or ""),
    )


def _figures(heading: str, figures: dict[str, str]) -> str:
    items = "".join(f"<dt>{label}</dt><dd>{escape(value)}</dd>" for label, value in figures.items())
    return f"<section><h2>{escape(heading)}</h2><dl>{items}</dl></section>"


def _row(row: Document, name: str, profile: Document, longest: float) -> str:
    def number(value: float | None, shown: str) -> str:
        return f'<td class="number" data-value="{value or 0}">{shown}</td>'

    time, slow = row["time_ms"], row["latency_ms"]["p90"]
    nodes, inputs = escape(text.source_nodes(row)), escape(text.shapes(row["inputs"]))
    bar = f'<span class="bar"><span style="width:{time / longest:.1%}"></span></span>'
    cells = [
        number(row["index"], str(row["index"])),
        f"<td><details><summary>{escape(name)}</summary>"
        f"<p>Nodes: {nodes}</p><p>Inputs: {inputs}</p></details></td>",
        f"<td>{escape(row['type'])}</td>",
        f"<td>{escape(row['kernel'])}</td>",
        f"<td>{escape(text.shapes(row['outputs']))}</td>",
        number(time, text.milliseconds(time, profile)),
        number(slow, text.milliseconds(slow, profile)),
        number(time, f"{text.share_of_time(row, profile):.1%} {bar}"),
        number(row["macs"], text.count(row["macs"])),
        number(row["bytes"], text.count(row["bytes"])),
        number(row["peak_share"], text.of_peak(row)),
        number(row["live_bytes"], byte_size(row["live_bytes"])),
    ]
    return f"<tr>{''.join(cells)}</tr>"
