"""Show a profile on the terminal, in wording that the HTML report shares."""

from .._writing.cells import bar, is_wide, quoted, short_names
from .._writing.text import Document, abbreviated, byte_size, counted

_SHOWN_TENSORS = 5
_BAR_WIDTH = 6
_LEAST_SHARE = 0.001


def shapes(tensors: list[Document]) -> str:
    return ", ".join(f"{tensor['dtype']}{_sizes(tensor)}" for tensor in tensors)


def _sizes(tensor: Document) -> str:
    return "[...]" if tensor["shape"] is None else f"[{','.join(map(str, tensor['shape']))}]"


def source_nodes(row: Document) -> str:
    return ", ".join(f"{source['name']} ({source['operator']})" for source in row["sources"])


def milliseconds(time: float, profile: Document) -> str:
    return f"{time:.{3 if profile['layers_ms'] >= 1 else 4}f}"


def share_of_time(row: Document, profile: Document) -> float:
    return float(row["time_ms"] / (profile["layers_ms"] or 1))


def of_peak(row: Document) -> str:
    return "" if row["peak_share"] is None else f"{row['peak_share']:.0%}"


def count(number: int) -> str:
    return abbreviated(number) if number else ""


def summary(profile: Document) -> dict[str, dict[str, str]]:
    """Return labelled figures, under headings that say where they hold."""
    times = {key: milliseconds(time, profile) for key, time in profile["latency_ms"].items()}
    runs, threads = counted(profile["runs"], "run"), counted(profile["threads"], "thread")
    layers = counted(sum(total["layers"] for total in profile["types"]), "layer")
    warmup = profile["warmup"]
    peaks = profile["peak_macs_per_second"].items()
    arena = byte_size(profile["arena_bytes"])
    if peak := profile["memory_peak"]:
        arena += f"; {byte_size(peak['bytes'])} is in use at the peak, in {quoted(peak['layer'])}"
    return {
        "nncli on this machine": {
            "Median": f"{times['median']} ms, of {runs} on {threads} after {warmup} to warm up",
            "Spread": ", ".join(f"{key} {time}" for key, time in times.items() if key != "median"),
            "Layers": f"{milliseconds(profile['layers_ms'], profile)} ms in {layers}",
            "Peak": ", ".join(f"{abbreviated(round(rate))}MAC/s in {kind}" for kind, rate in peaks),
            "Load": f"{profile['load_ms']:.0f} ms",
            "Weights": byte_size(profile["weight_bytes"]),
            "Tensors": arena,
        },
        "The model, on any engine": {
            "Work": f"{abbreviated(profile['macs'])} multiply-adds (MACs)",
            "Traffic": f"{byte_size(profile['bytes'])} read and written by these layers",
        },
        **_under_load(profile),
    }


def _under_load(profile: Document) -> dict[str, dict[str, str]]:
    if not (load := profile["concurrency"]):
        return {}
    times = (f"{key} {milliseconds(time, profile)}" for key, time in load["latency_ms"].items())
    rate = f"{load['runs_per_second']:,.1f} runs a second, over {counted(load['runs'], 'run')}"
    heading = f"With {counted(load['callers'], 'caller')} at once"
    return {heading: {"Rate": rate, "ms": ", ".join(times)}}


def footnote(rows: list[Document]) -> str | None:
    if any("winograd" in row["kernel"].lower() for row in rows):
        return (
            "Winograd kernels may pass 100% of the peak: they multiply less than the direct "
            "convolution whose MACs are counted."
        )
    return None


def _costs_nothing(row: Document, profile: Document) -> bool:
    """Return whether a layer is free, as a reshape is that only makes a view."""
    has_work = row["macs"] or row["bytes"]
    return not row["time_ms"] or not (has_work or share_of_time(row, profile) >= _LEAST_SHARE)


def show(profile: Document, details: bool, everything: bool) -> None:
    """Print a profile, with the layers in the order that they have in it."""
    from .._writing.tables import ColumnKind, Page

    rows = [row for row in profile["layers"] if everything or not _costs_nothing(row, profile)]
    longest = max((row["time_ms"] for row in rows), default=0) or 1
    names = short_names(row["name"] for row in rows)
    has_fallback = len({total["backend"] for total in profile["types"]}) > 1

    def kind(row: Document) -> str:
        fell_back = has_fallback and row["backend"] != profile["backends"][0]
        name = row["type"].replace("Depthwise", "Dw") if "+" in row["type"] else row["type"]
        return f"{name}{'*' * fell_back}"

    def times(row: Document) -> list[str]:
        return [milliseconds(row["time_ms"], profile), f"{share_of_time(row, profile):.1%}"]

    def work(row: Document) -> list[str]:
        return [count(row["macs"]), count(row["bytes"])]

    def causes(row: Document) -> list[str]:
        return [bar(row["time_ms"] / longest, _BAR_WIDTH), *work(row), of_peak(row)]

    def how(row: Document) -> list[str]:
        kernel = row["kernel"].partition(" (")[0]
        return [kernel, "".join(map(_sizes, row["outputs"][:1]))] if is_wide() else []

    time_columns = dict.fromkeys(["ms", "Share"], ColumnKind.NUMBER)
    work_columns = dict.fromkeys(["MACs", "Bytes"], ColumnKind.NUMBER)
    page = Page()
    for heading, figures in summary(profile).items():
        page.lines(heading, *(f"  {label:<8} {text}" for label, text in figures.items()))
    if details:
        for row in rows:
            page.lines(*_details(row, profile))
    elif rows:
        page.table(
            {"Layer": ColumnKind.NAME, "Type": ColumnKind.NAME}
            | ({"Kernel": ColumnKind.NAME, "Output": ColumnKind.WORD} if is_wide() else {})
            | {**time_columns, "": ColumnKind.WORD, **work_columns, "Peak": ColumnKind.NUMBER},
            [[names[row["name"]], kind(row), *how(row), *times(row), *causes(row)] for row in rows],
        )
    if hidden := len(profile["layers"]) - len(rows):
        page.lines(f"Not listed: {counted(hidden, 'layer')} without a cost. --all lists every one.")
    if has_fallback:
        page.lines("* ran on another backend than the first")
    if note := footnote(rows):
        page.lines(note)
    page.table(
        {"Type": ColumnKind.NAME, "Backend": ColumnKind.WORD, "Layers": ColumnKind.NUMBER}
        | {**time_columns, **work_columns},
        [
            [kind(total), total["backend"], total["layers"], *times(total), *work(total)]
            for total in profile["types"]
            if everything or not _costs_nothing(total, profile)
        ],
    )
    if peak := profile["memory_peak"]:
        names = short_names(tensor["name"] for tensor in peak["tensors"])
        tensors = [
            [names[tensor["name"]], byte_size(tensor["bytes"])] for tensor in peak["tensors"]
        ]
        if not details and (rest := peak["tensors"][_SHOWN_TENSORS:]):
            size = byte_size(sum(tensor["bytes"] for tensor in rest))
            tensors[_SHOWN_TENSORS:] = [[f"and {len(rest)} more", size]]
        page.table({"In memory at the peak": ColumnKind.NAME, "Size": ColumnKind.NUMBER}, tensors)
    for finding in profile["findings"]:
        page.lines(finding["text"])


def _details(row: Document, profile: Document) -> list[str]:
    spread = (f"{key} {milliseconds(time, profile)}" for key, time in row["latency_ms"].items())
    work = [f"{abbreviated(row['macs'])} MACs", f"{byte_size(row['bytes'])} moved"]
    if row["peak_share"] is not None:
        work.append(f"{of_peak(row)} of the {row['arithmetic']} peak")
    figures = {
        "Nodes": source_nodes(row),
        "Inputs": shapes(row["inputs"]),
        "Outputs": shapes(row["outputs"]),
        "Kernel": f"{row['kernel']} on {row['backend']}, {counted(row['calls'], 'call')}",
        "ms": ", ".join(spread),
        "Work": ", ".join(work),
        "Memory": byte_size(row["live_bytes"]),
    }
    heading = f"{quoted(row['name'])}: {row['type']}, {share_of_time(row, profile):.1%} of the time"
    return [heading, *(f"  {label:<8} {text}" for label, text in figures.items())]
