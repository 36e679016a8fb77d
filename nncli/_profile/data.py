"""Convert a profile for other programs: rows for a spreadsheet, and a Chrome trace."""

from .._writing.text import Document
from .wording import shapes, source_nodes


def flat_row(row: Document) -> Document:
    cells: Document = row | {
        "sources": source_nodes(row),
        "inputs": shapes(row["inputs"]),
        "outputs": shapes(row["outputs"]),
    }
    spread = cells.pop("latency_ms")
    return cells | {f"{key}_ms": time for key, time in spread.items() if key != "median"}


def chrome_trace(profile: Document) -> Document:
    """Lay out a typical run in microseconds: the layers end to end, each with its median time."""
    track = {"pid": 1, "tid": 1}
    events: list[Document] = [
        {"ph": "M", "name": "process_name", **track, "args": {"name": profile["model"]}},
        {"ph": "M", "name": "thread_name", **track, "args": {"name": "layers"}},
    ]

    def count_memory(nanoseconds: int, size: int) -> None:
        time = nanoseconds / 1e3
        events.append({"ph": "C", "name": "arena", "ts": time, **track, "args": {"bytes": size}})

    now = 0  # Time is in whole nanoseconds, as in Perfetto, or neighbours would overlap.
    for row in profile["layers"]:
        duration = round(row["time_ms"] * 1e6)
        span = {"ts": now / 1e3, "dur": duration / 1e3}
        figures = {key: value for key, value in flat_row(row).items() if value is not None}
        events.append(
            {"ph": "X", "name": row["name"], "cat": row["type"], **span, **track, "args": figures}
        )
        count_memory(now, row["live_bytes"])
        now += duration
    count_memory(now, 0)
    return {"traceEvents": events, "displayTimeUnit": "ms"}
