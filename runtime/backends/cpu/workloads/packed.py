"""The workloads of convolutions and fully connected layers whose weights are packed at load.

Each runs its layer alone or as a FusedProduct, with the epilogue. convolution.py chooses the format
and the algorithm, and these hand them the plan's views.
"""

from typing import Any

from ....network.layers.fused import FusedProduct
from ...views import Sizes, View
from ..formats.base import as_rows
from ..planning.planner import Planner
from .base import Workload
from .candidates import cheapest
from .convolution import ALGORITHMS, format_for
from .direct import Chainable, PackedGemm, Stage
from .products import Algorithm, Convolution


class PackedWorkload(Workload[Any]):
    def prepare(self) -> None:
        self.fused = FusedProduct.of(self.node)
        self.product = self.fused.product
        self.format = format_for(self.fused, self.machine, self.store)

    def suits(self, plan: Planner) -> bool:
        """Refuse a residual that broadcasts, which no kernel adds."""
        add = self.fused.addition
        return not add or plan.shape(add.operands[0]) == plan.shape(add.operands[1])

    def plan(self, plan: Planner, source: Stage | None = None) -> None:
        """Add the steps. In a chain, `source` computes the input a band at a time."""
        shape, residual = plan.shape(self.product.output), self.fused.residual
        added = plan.reshape(plan.dense(plan.view(residual)), shape) if residual else None
        result = self.compute(plan, shape, added, source)
        plan.store(self.y, plan.reshape(result, plan.shape(self.y)))

    def compute(
        self, plan: Planner, shape: Sizes, residual: View | None, source: Stage | None
    ) -> View:
        raise NotImplementedError


class PackedFullyConnectedWorkload(PackedWorkload):
    def prepare(self) -> None:
        super().prepare()
        self.gemm = PackedGemm("gemm", self.format, self.format.matrix())

    def compute(self, plan: Planner, shape: Sizes, residual: View | None, source: object) -> View:
        (x, quantization), y = self.format.read(plan), plan.new(shape, self.format.output_type)
        self.gemm.add_rows(plan, as_rows(plan, x), as_rows(plan, y), residual, quantization)
        return y


class PackedConvWorkload(PackedWorkload):
    def prepare(self) -> None:
        super().prepare()
        self.conv = Convolution(self.format)
        self._chosen = cheapest(ALGORITHMS, self.conv, self.machine)
        self.algorithm: Algorithm = self._chosen.load()(self.conv)
        self._runner_up: Algorithm | None = None

    def _algorithm_for(self, plan: Planner) -> Algorithm:
        """Return the chosen algorithm, or the next cheapest, which packs its weights only then."""
        if self.algorithm.suits(plan):
            return self.algorithm
        if self._runner_up is None:
            candidate = cheapest(ALGORITHMS, self.conv, self.machine, without=self._chosen.name)
            self._runner_up = candidate.load()(self.conv)
        return self._runner_up

    def compute(
        self, plan: Planner, shape: Sizes, residual: View | None, source: Stage | None
    ) -> View:
        result = plan.new(shape, self.format.output_type)
        y = plan.reshape(result, self.conv.planar(shape, 1, 1))
        if source:
            assert isinstance(self.algorithm, Chainable)
            self.algorithm.add_stage(plan, self.algorithm.stage(plan, source), y, residual)
        else:
            self._algorithm_for(plan).add(plan, y, residual)
        return result
