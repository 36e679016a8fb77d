"""The cpu backend: its support rule, and its way from a segment to an executable.

It holds what all of a loaded network's segments share, which is the machine (an instruction set's
kernels, and the threads) and the arenas. Whether it runs a node is the node's workload's to say.
"""

import os
import warnings

from ...network import Graph, InputError, Node, layers
from ...network.errors import PrecisionWarning
from ...options import Options
from ..backend import Backend, Executable, Segment
from ..element_types import compiled_refusal
from .executor import Machine, Runner
from .formats import int16
from .formats.paired import PAIRED_COST
from .passes import fuse
from .segment import NativeSegment
from .workloads import workload_for
from .workloads.candidates import Candidate, ForcingMachine


class CpuBackend(Backend):
    name = "cpu"
    plans = runs_control = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        forced = sorted(set(os.environ.get("NNCLI_FORCE", "").replace(",", " ").split()))
        self.machine = _forcing(forced, options.threads) if forced else Machine(options.threads)
        self.machine.is_exact = options.exact
        self.machine.uses_bfloats = options.bfloat16 and self.machine.bfloat_terms > 0
        self.machine.uses_int16 = options.int16 and self.machine.isa in int16.INSTRUCTION_SETS
        if options.bfloat16 and not self.machine.uses_bfloats:
            self._warn_of_float32("have no bfloat16 products on this processor")
        if options.int16 and not self.machine.uses_int16:
            self._warn_of_float32("would gain nothing from int16")
        # The network cache keeps packed weights under this name, so it has all that decides them.
        self.weight_layout = self.machine.isa + " bfloat16" * self.machine.uses_bfloats
        self.weight_layout += " paired" * self.machine.has_spare_adders
        self.weight_layout += "".join(f" forced {name}" for name in forced)
        self._runner = Runner(self.machine)  # segments run one after another, so they share arenas

    def _warn_of_float32(self, cause: str) -> None:
        text = f"the {self.machine.isa} kernels {cause}, so they compute in float32"
        warnings.warn(text, PrecisionWarning, stacklevel=3)

    def refusal(self, node: Node) -> str | None:
        return compiled_refusal(node, self.options, workload_for(type(node.layer)))

    def devices(self) -> list[str]:
        return [f"the processor, with the {self.machine.isa} kernels"]

    def peak_macs_per_second(self) -> dict[str, float]:
        """Return one core's measured peak for "float32" and for "int8"."""
        from .profiling.peak import peak_macs_per_second

        return peak_macs_per_second(self.machine)

    def int16_speedup(self, node: Node, kernel: str) -> float:
        """Estimate how much faster the int16 precision would run a node than this kernel did."""
        is_weighted = isinstance(node.layer, layers.Weighted)
        if not is_weighted or self.machine.isa not in int16.INSTRUCTION_SETS:
            return 1
        if "gemm_float32" in kernel and getattr(node.layer, "groups", 1) == 1:
            already = PAIRED_COST if "paired_gemm" in kernel else 1
            return max(int16.speedup_of(node, self.machine) * already, 1)
        if kernel.startswith(("winograd_2x2_float32", "winograd_4x4_float32")):
            return int16.winograd_speedup_of(node, self.machine)
        return 1

    def survey(self, graph: Graph) -> None:
        if self.machine.uses_int16:
            from .passes.sensitivity import sensitive_tensors

            self.machine.sensitive_tensors.update(sensitive_tensors(graph, self.options))

    def fuse(self, segment: Segment) -> None:
        fuse(segment, self.options.exact)

    def compile(self, segment: Segment) -> Executable:
        return NativeSegment(segment, self._runner, self.options)


def all_candidates() -> dict[str, Candidate]:
    """Return every candidate that NNCLI_FORCE can name."""
    from .workloads import convolution, matrix

    tables = (
        convolution.FORMATS,
        convolution.INNER_PRODUCTS,
        convolution.ALGORITHMS,
        convolution.ConvWorkload.candidates,
        convolution.ConvTransposeWorkload.candidates,
        convolution.FullyConnectedWorkload.candidates,
        matrix.MatMulWorkload.candidates,
        matrix.MATMUL,
        matrix.ATTENTION,
    )
    return {candidate.name: candidate for table in tables for candidate in table}


def _forcing(names: list[str], threads: int) -> Machine:
    known = all_candidates()
    for name in names:
        if name not in known:
            raise InputError(f"NNCLI_FORCE has '{name}', but the candidates are {', '.join(known)}")
    machine = ForcingMachine(threads)
    machine.forced = frozenset(names)
    return machine
