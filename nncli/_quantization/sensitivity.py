"""Measures how much the model's outputs suffer from an error in each of its tensors.

The float model runs once for each tensor, with only that one rounded. Small errors add up
independently, so these few runs predict the loss of any mixture of modes.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from .._writing.progress import with_progress
from ..runtime.network import Array
from .data import Feeds
from .equalization import Gains, broadcast_gains
from .measures import Deviation
from .ranges import TensorRange
from .statistics import Statistics, Watcher

# A tensor without a range is rounded to steps of this share of its root mean square. That is well
# above the noise of float16, and small enough for the model to respond in proportion.
_STEP = 0.1
# No tensor counts as less sensitive than this, relative to its own power. An output such as an
# index hides small errors, and a few samples may not show them.
_LEAST_SENSITIVITY = 1e-3


class Sensitivity(NamedTuple):
    # This is the loss from the rounding, which for a tensor with a range is that to 8 bits.
    loss: float
    # This is the loss for each unit of mean squared error in the tensor.
    per_noise: float


class Prober(NamedTuple):
    watcher: Watcher
    statistics: Statistics
    ranges: Mapping[str, TensorRange]
    gains: Mapping[str, Gains]
    new_deviation: Callable[[], Deviation]

    def measure(self, names: Sequence[str], runs: Sequence[Feeds]) -> dict[str, Sensitivity]:
        deviations = {name: self.new_deviation() for name in names}
        noises = dict.fromkeys(names, 0.0)
        expected: Feeds = {}
        probes = list(product(runs, names))
        for feeds, name in with_progress(probes, len(probes), "Probing layers"):
            if name == names[0]:
                expected = self.watcher.run(feeds, lambda name, x: None)
            outputs, noise = self._run_rounding(name, feeds)
            deviations[name].add(expected, outputs)
            noises[name] += noise / len(runs)
        found = {}
        for name, noise in noises.items():
            loss, power = min(deviations[name].loss, 1), self.statistics.tensors[name].power
            least = _LEAST_SENSITIVITY / (power or 1)
            found[name] = Sensitivity(max(loss, least * noise), max(loss / (noise or 1), least))
        return found

    def _run_rounding(self, wanted: str, feeds: Feeds) -> tuple[Feeds, float]:
        """Return the outputs when one tensor is rounded, and the mean square of its error."""
        noise = 0.0

        def visit(name: str, x: Array) -> Array | None:
            nonlocal noise
            if name != wanted:
                return None
            rounded = self._rounded(name, x)
            # Zeros are left out, since a ReLU stops a layer's own error there too.
            noise = float(np.square(rounded - x).sum(dtype=float) / max(np.count_nonzero(x), 1))
            return rounded

        return self.watcher.run(feeds, visit), noise

    def _rounded(self, name: str, x: Array) -> Array:
        if name not in self.ranges:
            step = np.float32(_STEP * self.statistics.tensors[name].power ** 0.5 or 1)
            return np.asarray(np.rint(x / step) * step)
        dtype, quantization = self.ranges[name].encoding(8)
        gains = broadcast_gains(self.gains.get(name), x)
        return np.asarray(quantization.dequantize(quantization.quantize(x * gains, dtype)) / gains)
