"""Estimate how busy the kernels' inner loops keep the multiply pipes of three Arm cores.

No Arm processor is needed. The kernels are cross-compiled with the flags of a release build, and
`llvm-mca` simulates each inner loop. It assumes that every load hits the L1 cache and that every
branch is predicted, and its models have errors of their own, so a figure here is not a timing.

It needs CMake, Debian's g++-aarch64-linux-gnu, and an llvm-mca of version 22 or later.
"""

import argparse
import heapq
import json
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Core(NamedTuple):
    name: str
    model: str  # for llvm-mca's -mcpu
    pipes: int  # the 128-bit multiply-adds that it can start in a cycle
    int8_set: str  # the instruction set of its 8-bit products


# For cortex-a76, LLVM uses its model of the Cortex-A57, which has half the multiply-add rate. The
# Neoverse N1 is derived from the A76, and has a model of its own.
CORES = (
    Core("Cortex-A55", "cortex-a55", 1, "neon_dot"),
    Core("Cortex-A76", "neoverse-n1", 2, "neon_dot"),
    Core("Neoverse V1", "neoverse-v1", 4, "neon_i8mm"),
)


class Kernel(NamedTuple):
    name: str
    source: str
    function: str  # a pattern; of the functions that match, the loop with most multiplies counts
    is_float: bool = False


KERNELS = (
    Kernel("float32 GEMM", "gemm_float32", r"Float32Microkernel<", is_float=True),
    Kernel("int8 GEMM", "gemm_int8", r"Int8Microkernel<"),
    Kernel("int8 GEMM, short K", "gemm_int8", r"multiply_short<"),
    Kernel("int4 GEMM, prefill", "gemm_int4", r"Int4Microkernel<"),
    Kernel("int4 GEMM, one row", "gemm_int4", r"Int4Microkernel<1,"),
    Kernel("float32 depthwise 3x3", "depthwise", r"strip<3, 1, 8, false>", is_float=True),
    Kernel("float32 depthwise 5x5", "depthwise", r"strip<5, 1, 8, false>", is_float=True),
    Kernel("int8 depthwise 3x3", "depthwise_int8", r"row_in_place<3, 1, false"),
    Kernel("int8 depthwise 5x5", "depthwise_int8", r"row_in_place<5, 1, false"),
    Kernel("int8 depthwise, other", "depthwise_int8", r"any_window<false"),
)
FLOAT_MULTIPLIES, INT8_MULTIPLIES = ("fmla",), ("sdot", "usdot", "smmla", "usmmla")

Block = list[str]
Edge = tuple[int, int]


def compile_commands(compiler: str, folder: Path) -> dict[tuple[str, str], list[str]]:
    """Configure a build, and return what compiles each instruction set's sources to assembly."""
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_COMPILER": compiler,
        "CMAKE_DISABLE_PRECOMPILE_HEADERS": "ON",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "Python_EXECUTABLE": sys.executable,
        "TARGET_PYTHON_HEADERS": sysconfig.get_path("include"),  # which no kernel includes
    }
    output_of(["cmake", f"-S{ROOT}", f"-B{folder}", *(f"-D{k}={v}" for k, v in options.items())])
    output_of(["cmake", "--build", str(folder), "--target", "declare"])
    commands = {}
    for entry in json.loads((folder / "compile_commands.json").read_text()):
        if isa := re.search(r"-DNNCLI_ISA=(\w+)", entry["command"]):
            words, source = shlex.split(entry["command"]), Path(entry["file"])
            commands[isa[1], source.stem] = [*words[: words.index("-o")], "-S", "-o-", str(source)]
    return commands


def output_of(command: list[str | Path] | list[str], given: str = "") -> str:
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def functions(assembly: str, pattern: str) -> Iterator[str]:
    for name, body in re.findall(r"^([^\s.].*):\n((?s:.*?))\.cfi_endproc", assembly, re.MULTILINE):
        if re.search(pattern, name):
            yield body


def flow_graph(body: str) -> tuple[list[Block], set[Edge]]:
    """Return a function's basic blocks, and the edges between their indices."""
    blocks: list[Block] = [[]]
    labels = {}
    for line in (" ".join(line.split("//")[0].split()) for line in body.splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(blocks)
            blocks.append([])
        elif line[:1].isalpha():
            blocks[-1].append(line)
            if line == "ret" or re.match(r"(b\.?\w{0,2}|[ct]bn?z) (.*, )?\.L\w+$|b ", line):
                blocks.append([])
    edges = set()
    for index, block in enumerate(blocks):
        last = block[-1].split() if block else [""]
        if last[0] not in ("b", "br", "ret"):
            edges.add((index, index + 1))
        if last[-1] in labels:
            edges.add((index, labels[last[-1]]))
    return blocks, edges


def reachable(edges: set[Edge], start: int) -> set[int]:
    found, frontier = set[int](), {start}
    while frontier := {to for at, to in edges if at in frontier} - found:
        found |= frontier
    return found


def innermost_loop(edges: set[Edge], block: int) -> set[Edge]:
    """Return the edges of the innermost loop around a block, or none.

    A loop is a strongly connected component. Without the edges to its header, it falls apart into
    the loops within it.
    """
    loop = set[Edge]()
    while body := reachable(edges, block) & reachable({(to, at) for at, to in edges}, block):
        loop = {(at, to) for at, to in edges if at in body and to in body}
        header = min(to for at, to in edges if at not in body and to in body)
        edges = {(at, to) for at, to in edges if not (at in body and to == header)}
    return loop


def shortest_cycle(blocks: list[Block], edges: set[Edge], start: int) -> Block:
    """Return the shortest way from a block back to it, of those with the fewest jumps.

    A compiler puts the code for a rare case out of line, and jumps back from there.
    """
    paths, seen = [(0, 0, start, Block())], set[int]()
    while paths:
        *_, at, path = heapq.heappop(paths)
        if at == start and seen:
            return path
        if at not in seen:
            seen.add(at)
            longer = path + blocks[at]
            for to in (to for source, to in edges if source == at):
                heapq.heappush(paths, (count(longer, ("b",)), len(longer), to, longer))
    return []


def count(block: Block, mnemonics: tuple[str, ...]) -> int:
    return sum(line.split()[0] in mnemonics for line in block)


def inner_loop(assembly: str, pattern: str, multiplies: tuple[str, ...]) -> Block:
    """Return one iteration of the innermost loop around the block with the most multiplies."""
    candidates = [
        (count(block, multiplies), blocks, edges, index)
        for blocks, edges in map(flow_graph, functions(assembly, pattern))
        for index, block in enumerate(blocks)
    ]
    for work, blocks, edges, index in sorted(candidates, key=lambda one: -one[0]):
        if work and (loop := innermost_loop(edges, index)):
            return shortest_cycle(blocks, loop, index)
    sys.exit(f"No function that matches {pattern!r} has a loop with {'/'.join(multiplies)}.")


def spills(loop: Block) -> int:
    """Return how many instructions move vectors to or from the stack."""
    return sum(bool(re.match(r"(ld|st)\w+ [qd]\d.*\[sp", line)) for line in loop)


def cycles(mca: str, core: Core, loop: Block) -> float:
    iterations = 200
    source = re.sub(r"\.L\w+", "0", "\n".join(loop))
    options = "-mtriple=aarch64", f"-mcpu={core.model}", f"-iterations={iterations}"
    report = output_of([mca, *options, "-all-views=0", "-summary-view"], source)
    return int(re.findall(r"Total Cycles:\s*(\d+)", report)[0]) / iterations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the kernels with one of these in their name")
    parser.add_argument("--compiler", default="aarch64-linux-gnu-g++")
    parser.add_argument("--mca", default="llvm-mca", help="such as llvm-mca-22")
    parser.add_argument("--show", action="store_true", help="print each loop")
    args = parser.parse_args()
    version = re.findall(r"LLVM version (\d+)", output_of([args.mca, "--version"]))[0]
    if int(version) < 22:
        sys.exit(f"{args.mca} is of LLVM {version}. Name one of 22 or later with --mca.")
    print(f"LLVM {version}:", ", ".join(f"{core.name} as {core.model}" for core in CORES))
    print(f"{'Loop':24}{'Set':11}{'Core':13}Instructions  Multiplies  Spills  Cycles  Share")
    with tempfile.TemporaryDirectory() as folder:
        commands = compile_commands(args.compiler, Path(folder))
        assembly: dict[tuple[str, str], str] = {}
        for kernel in KERNELS:
            if args.names and not any(name in kernel.name for name in args.names):
                continue
            multiplies = FLOAT_MULTIPLIES if kernel.is_float else INT8_MULTIPLIES
            for core in CORES:
                isa = "neon" if kernel.is_float else core.int8_set
                key = isa, kernel.source
                if key not in assembly:
                    assembly[key] = output_of(["c++filt"], output_of(commands[key]))
                loop = inner_loop(assembly[key], kernel.function, multiplies)
                work, taken = count(loop, multiplies), cycles(args.mca, core, loop)
                print(
                    f"{kernel.name:24}{isa:11}{core.name:13}{len(loop):12}{work:12}"
                    f"{spills(loop):8}{taken:8.1f}{work / core.pipes / taken:7.0%}"
                )
                if args.show:
                    print(*(f"    {line}" for line in loop), sep="\n")


if __name__ == "__main__":
    main()
