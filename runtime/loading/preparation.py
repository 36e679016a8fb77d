"""The stages that are the same for every backend."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from ..backends.reference import evaluate
from ..memory.mapped import allow_for_weights
from ..network import Builder, Model, Shape
from ..network.limits import enforcing
from ..optimizer import optimize
from ..options import Options

Parse: TypeAlias = Callable[[Builder], Model]


def prepare(parse: Parse, options: Options, shapes: Mapping[str, Shape] | None = None) -> Model:
    """Parse and optimize."""
    fold = partial(evaluate, options=options)
    # A file's numbers may overflow. As in a run, that gives infinities and no warning.
    with enforcing(options.limits), np.errstate(all="ignore"):
        model = parse(Builder(fold, shapes))
        if options.optimize:
            allow_for_weights("folded_bytes", model.network)
            model.network = optimize(model.network, fold, options)
        if options.half_precision:
            from .half_precision import round_to_half

            round_to_half(model.network)
    return model
