"""Point out what in a profile is worth a second look, in plain words."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from .._writing.cells import listed, quoted
from .._writing.text import Document, counted
from ..runtime import backends
from ..runtime.backends.backend import Copy
from ..runtime.backends.cpu import CpuBackend
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.network import FLOAT32, Graph, Node, Tensor, layers

# Each optimized layer that ran has its row of the report.
Rows: TypeAlias = dict[Node, Document]

# A stretch of float layers between quantized ones is an island if it is at most this long.
_LONGEST_ISLAND = 8
# A lower precision is suggested if it would save this share of the time.
_WORTH_SAVING = 0.15


def find(network: LoadedNetwork, rows: Rows) -> list[Document]:
    """Return the findings, the costliest first."""
    nodes = list(network.model.graph.walk())
    total = sum(row["time_ms"] for row in rows.values()) or 1
    findings = []
    for kind, affected, what, advice in (
        *_fallbacks(network, rows),
        *_needless_conversions(network.model.graph, rows),
        *_transposes(rows),
        *_denormals(nodes),
        *_int16_gain(network, rows, total),
    ):
        names = list(dict.fromkeys(node.name for node in affected))
        time = sum(
            rows[node]["time_ms"] for node in affected if node in rows and kind != "denormals"
        )
        cost = f", which takes {time / total:.1%} of the time" if time else ""
        text = f"{what}{cost}: {listed(list(map(quoted, names)))}. {advice}"
        findings.append({"kind": kind, "text": text, "layers": names, "time_ms": time})
    return sorted(findings, key=lambda finding: finding["time_ms"], reverse=True)


# A finding has its kind, the layers, what happens, and why or what to do.
_Finding: TypeAlias = tuple[str, Sequence[Node], str, str]


def _fallbacks(network: LoadedNetwork, rows: Rows) -> Iterator[_Finding]:
    first = backends.create(network.options.backends[0], network.options)
    groups: dict[tuple[str, str, str], list[Node]] = {}
    for node, row in rows.items():
        if row["backend"] == first.name or isinstance(node.layer, Copy):
            continue
        if reason := first.refusal(node):
            groups.setdefault((node.kind, row["backend"], reason), []).append(node)
    for (kind, backend, reason), nodes in groups.items():
        what = f"{counted(len(nodes), f'{kind} layer')} fell back to {backend}"
        yield "fallback", nodes, what, f"The {first.name} backend cannot run that, since {reason}."


def _needless_conversions(graph: Graph, rows: Rows) -> Iterator[_Finding]:
    """Find quantizing and dequantizing within a graph. At its inputs and outputs, it is needed."""
    conversions: dict[Node, None] = {}
    between: dict[str, None] = {}
    # Each float tensor that was lately dequantized has the nodes since, Dequantizes included.
    float_paths: dict[Tensor, list[Node]] = {}
    for node in graph.walk():
        before = list(dict.fromkeys(n for t in node.operands for n in float_paths.get(t, ())))
        if isinstance(node.layer, layers.Quantize):
            is_inside = node.operands[0].producer and node.output not in graph.outputs
            if before or (is_inside and node.operands[0].quantization):
                conversions |= dict.fromkeys(n for n in [*before, node] if _converts(n))
                between |= dict.fromkeys(n.kind for n in before if not _converts(n))
        elif isinstance(node.layer, layers.Dequantize) or 0 < len(before) <= _LONGEST_ISLAND:
            float_paths |= {tensor: [*before, node] for tensor in node.outputs}
    ran = [node for node in conversions if node in rows]
    if ran:
        what = f"Values are quantized or dequantized {counted(len(ran), 'time')} on the way"
        advice = "They change from one scale to another; give both sides the same one."
        if between:
            advice = f"Quantize the float layers between ({', '.join(between)}) to avoid it."
        yield "quantization", ran, what, advice


def _converts(node: Node) -> bool:
    return isinstance(node.layer, layers.QuantizeConversion)


def _transposes(rows: Rows) -> Iterator[_Finding]:
    left = [node for node in rows if isinstance(node.layer, layers.Transpose)]
    if left:
        what = f"The optimizer could not remove {counted(len(left), 'transpose')}"
        advice = "Each costs a copy or a strided read, in its own row or in its reader's."
        operators = {source.operator.lower() for node in left for source in node.sources[:1]}
        if any("conv" in operator or "pool" in operator for operator in operators):
            advice += " Convolutions run channels-last here, so an NCHW input or output needs one."
        yield "transposes", left, what, advice


def _int16_gain(network: LoadedNetwork, rows: Rows, total: float) -> Iterator[_Finding]:
    options = network.options
    if options.int16 or options.exact or options.backends[0] != "cpu":
        return
    cpu = backends.create("cpu", options)
    assert isinstance(cpu, CpuBackend)
    speedups = {node: cpu.int16_speedup(node, row["kernel"]) for node, row in rows.items()}
    saved = sum(rows[node]["time_ms"] * (1 - 1 / speedup) for node, speedup in speedups.items())
    if saved > _WORTH_SAVING * total:
        affected = [node for node, speedup in speedups.items() if speedup > 1]
        advice = (
            f"With --precision int16 the model should take about {saved / total:.0%} less time. "
            "`nncli compare MODEL --precision int16` shows what that does to its results."
        )
        what = f"The arithmetic is float32 in {counted(len(affected), 'large layer')}"
        yield "precision", affected, what, advice


def _denormals(nodes: list[Node]) -> Iterator[_Finding]:
    weights = {t: node for node in nodes for t in node.operands if t.value is not None}
    counts = {t: _count_denormals(t) for t in weights if t.dtype == FLOAT32}
    if total := sum(counts.values()):
        advice = (
            "The cpu backend treats them as zero, but they can slow other runtimes many times "
            "over. Set them to zero in the file."
        )
        affected = [weights[tensor] for tensor, count in counts.items() if count]
        yield "denormals", affected, f"There are denormals in {counted(total, 'weight')}", advice


def _count_denormals(tensor: Tensor) -> int:
    """Count denormals by their bits, since the processor may be set to read them as zero."""
    bits = tensor.array.view(np.uint32)
    return int(np.count_nonzero(((bits & 0x7F800000) == 0) & ((bits & 0x007FFFFF) != 0)))
