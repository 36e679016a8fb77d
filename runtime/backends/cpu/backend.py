"""The cpu backend: its support rule, and its way from a segment to an executable.

It holds what all of a loaded network's segments share, which is the machine (an instruction set's
kernels, and the threads) and the arenas. Whether it runs a node is the node's workload's to say.
"""

import os
import warnings

from ...network import InputError, Node
from ...network.errors import PrecisionWarning
from ...options import Options
from ..backend import Backend, Executable, Segment
from ..element_types import compiled_refusal
from .executor import Machine, Runner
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
        if options.bfloat16 and not self.machine.uses_bfloats:
            cause = f"the {self.machine.isa} kernels have no bfloat16 products on this processor"
            warnings.warn(f"{cause}, so they compute in float32", PrecisionWarning, stacklevel=2)
        # The network cache keeps packed weights under this name, so it has all that decides them.
        self.weight_layout = self.machine.isa + " bfloat16" * self.machine.uses_bfloats
        self.weight_layout += "".join(f" forced {name}" for name in forced)
        self._runner = Runner(self.machine)  # segments run one after another, so they share arenas

    def refusal(self, node: Node) -> str | None:
        return compiled_refusal(node, self.options, workload_for(type(node.layer)))

    def devices(self) -> list[str]:
        return [f"the processor, with the {self.machine.isa} kernels"]

    def peak_macs_per_second(self) -> dict[str, float]:
        """Return one core's measured peak for "float32" and for "int8"."""
        from .profiling.peak import peak_macs_per_second

        return peak_macs_per_second(self.machine)

    def fuse(self, segment: Segment) -> None:
        fuse(segment, self.options.exact)

    def compile(self, segment: Segment) -> Executable:
        return NativeSegment(segment, self._runner, self.options)


def all_candidates() -> dict[str, Candidate]:
    """Return every candidate that NNCLI_FORCE can name."""
    from .workloads import convolution, matrix

    tables = (
        convolution.FORMATS,
        convolution.ALGORITHMS,
        convolution.ConvWorkload.candidates,
        convolution.ConvTransposeWorkload.candidates,
        convolution.FullyConnectedWorkload.candidates,
        matrix.MatMulWorkload.candidates,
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
