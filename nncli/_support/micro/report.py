"""Reports what a model needs of a microcontroller, and whether it fits."""

from ..._writing.terminal import shortened
from ..._writing.text import Document, byte_size, counted
from ...parsers import is_tflite
from ...parsers.files import ModelFiles
from ...parsers.tflite.calls import check_expansion
from ...parsers.tflite.model import reading
from ...runtime.network import UnsupportedError
from .arena import plan_arena
from .kernel_memory import is_counted
from .kernels import refusal, resolver_method
from .nodes import nodes_of

_LONGEST_NAME = 48


def describe(model: str, files: ModelFiles, ram: int | None) -> Document:
    if not is_tflite(files):
        raise UnsupportedError(f"TFLite Micro runs only TFLite files, and '{model}' is not one")
    with reading(files) as file:
        check_expansion(file, 0)
        nodes = [node for subgraph in file.subgraphs for node in nodes_of(file, subgraph)]
        refused: dict[tuple[str, str], list[str]] = {}
        for node in nodes:
            if reason := refusal(node):
                refused.setdefault((node.entry.name, reason), []).append(node.name)
        arena = plan_arena(file)
        peak = arena.peak and {
            "name": arena.peak.name,
            "operator": arena.peak.entry.name,
            "tensor_bytes": arena.peak_bytes,
        }
    operators = sorted({node.entry.name for node in nodes})
    methods = sorted(filter(None, map(resolver_method, operators)))
    fits = None if ram is None else arena.at_startup <= ram
    target = {
        "name": "tflite-micro",
        "operators": operators,
        "resolver": [
            f"tflite::MicroMutableOpResolver<{len(methods)}> resolver;",
            *(f"resolver.{method}();" for method in methods),
        ],
        "refusals": [
            {"operator": operator, "reason": reason, "layers": names}
            for (operator, reason), names in refused.items()
        ],
        "flash_bytes": files.model.size,
        "tensor_bytes": arena.head,
        "arena_bytes": arena.head + arena.tail,
        "startup_bytes": arena.at_startup,
        "uncounted": sorted({node.entry.name for node in nodes if not is_counted(node)}),
        "peak": peak,
        "ram_bytes": ram,
        "fits": fits,
    }
    return {"model": model, "supported": not refused and fits is not False, "target": target}


def show(report: Document) -> None:
    from ..._writing.tables import ColumnKind, Page

    page, target = Page(), report["target"]
    page.lines(*target["resolver"])
    facts = {
        "Flash": f"{_bytes(target['flash_bytes'])} for the model, besides TFLite Micro's code",
        "Tensors": _bytes(target["tensor_bytes"]),
        "Arena": f"{_bytes(target['arena_bytes'])} with the tensors",
    }
    if target["startup_bytes"] > target["arena_bytes"]:
        facts["Arena"] += f"; {_bytes(target['startup_bytes'])} while they are being allocated"
    if peak := target["peak"]:
        name = shortened(peak["name"], _LONGEST_NAME)
        facts["Peak"] = f"{_bytes(peak['tensor_bytes'])} at '{name}' ({peak['operator']})"
    if target["uncounted"]:
        facts["Left out"] = f"the state that these keep: {', '.join(target['uncounted'])}"
    page.lines(*(f"{key:<10}{text}" for key, text in facts.items()))
    if refusals := target["refusals"]:
        columns = {"Operator": ColumnKind.WORD, "Layers": ColumnKind.NUMBER}
        columns |= {"First": ColumnKind.NAME, "Why not": ColumnKind.PROSE}
        rows = [(x["operator"], len(x["layers"]), x["layers"][0], x["reason"]) for x in refusals]
        page.table(columns, rows)
    page.lines(_verdict(target))


def _bytes(count: int) -> str:
    return f"{count:,} bytes" + (f" ({byte_size(count)})" if count >= 1024 else "")


def _verdict(target: Document) -> str:
    ram, needed, faults = target["ram_bytes"], target["startup_bytes"], []
    if refused := sum(len(one["layers"]) for one in target["refusals"]):
        faults.append(f"it refuses {counted(refused, 'layer')}")
    if target["fits"] is False:
        faults.append(f"the arena needs {needed - ram:,} bytes more than {byte_size(ram)}")
    if faults:
        return f"Not supported on TFLite Micro: {', and '.join(faults)}."
    spare = "" if ram is None else f", with {_bytes(ram - needed)} of {byte_size(ram)} to spare"
    return f"Supported on TFLite Micro{spare}."
