"""Make what goes with a language model's token ids: an empty KV cache, a mask and positions.

With these, commands that make a single run, such as `run` and `compare`, can prefill a prompt.
"""

from collections.abc import Collection

import numpy as np

from .._card.sizes import Sizes
from ..runtime.generation.ports import Companion, DecoderPorts
from ..runtime.network import Array, Model
from .arrays import check_size


def companions(
    model: Model, ports: DecoderPorts, ids: Array, sizes: Sizes, missing: Collection[str]
) -> dict[str, Array]:
    """Return arrays for the missing inputs. Sizes that the user or a file has set hold for them."""
    (batch, count), infos = ids.shape, model.feedable
    timed = [
        (sizes.known(one.past) or one.shape)[one.axis]
        for one in ports.caches
        if one.axis is not None
    ]
    past = next(filter(None, timed), 0)
    by_role: dict[Companion, tuple[tuple[int, ...], Array | int]] = {
        Companion.MASK: ((batch, past + count), 1),
        Companion.POSITIONS: ((batch, count), past + np.arange(count)),
        Companion.CACHE_POSITIONS: ((count,), past + np.arange(count)),
        Companion.USES_CACHE: ((1,), past > 0),
        Companion.ZEROS: ((batch, count), 0),
    }
    usual = {name: by_role[role] for name, role in ports.companions.items()}
    for cache in ports.caches:
        usual[cache.past] = (
            tuple(
                batch if at == cache.batch_axis else n for at, n in enumerate(cache.holding(past))
            ),
            0,
        )
    arrays = {}
    for name in filter(usual.__contains__, missing):
        (shape, values), known = usual[name], sizes.known(name)
        if known is not None:
            shape = tuple(shape[at % len(shape)] if n is None else n for at, n in enumerate(known))
        check_size(f"the input '{name}'", shape, infos[name].dtype)
        arrays[name] = (
            np.resize(values, shape).astype(infos[name].dtype)
            if np.ndim(values)
            else np.full(shape, values, infos[name].dtype)
        )
    return arrays
