"""Loads the networks of an ONNX language model: its decoder, and any encoder.

A decoder's caches are paged if its graph allows that. Otherwise the file is loaded again as it is.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from math import inf
from typing import NamedTuple

from ..execution.loaded_network import CacheEntry, LoadedNetwork
from ..loading.preparation import Parse, Transform
from ..memory.store import WeightStore
from ..network import Model
from ..options import Options
from .decoder import CopyingDecoder, GraphDecoder
from .encoder import CutOutProjection, Encoder, KeepEncoded
from .example import UnsuitableError
from .paged import PagedDecoder
from .paging import PageCaches, PagedModel
from .ports import EncoderPorts, NoDecoderError, PortReader
from .rewriting import PrepareDecoder, keep_last_logits

# Masks are first measured for texts of this length, since that takes time in proportion to it.
FIRST_ROOM = 2**13
_ROOM_GROWTH = 4


class ModelFile(NamedTuple):
    parse: Parse
    # This gives the file's entry in the network cache, for a purpose that it is loaded for.
    entry_for: Callable[[str], CacheEntry | None] = lambda purpose: None

    def load(
        self, purpose: str, options: Options, store: WeightStore | None, *transforms: Transform
    ) -> LoadedNetwork:
        entry = self.entry_for(purpose)
        return LoadedNetwork(self.parse, options, store=store, entry=entry, transforms=transforms)


class Decoders:
    """These are the decoders of one file, each of which is right for a range of text lengths.

    Nearly every text needs only the `first`. Another is loaded when a text passes one of the
    model's switches, or the length for which its masks were measured. No text is longer than
    `limit`.
    """

    def __init__(
        self, file: ModelFile, read_ports: PortReader, options: Options, limit: int | None = None
    ) -> None:
        load = partial(_load_decoder, file, read_ports, replace(options, few_rows=True))
        self._load, self._limit = cache(partial(load, WeightStore())), limit or inf
        self.first = self._load(self._room_for(1), 1)

    def for_length(self, length: int) -> GraphDecoder:
        least = max((one for one in self.first.switches if one <= length), default=1)
        return self._load(self._room_for(length if self.first.has_measured_masks else 1), least)

    def _room_for(self, length: int) -> int:
        room = FIRST_ROOM
        while room < length:
            room *= _ROOM_GROWTH
        return int(min(room, self._limit))


def _load_decoder(
    file: ModelFile,
    read_ports: PortReader,
    options: Options,
    store: WeightStore,
    room: int,
    length: int,
) -> GraphDecoder:
    load = partial(file.load, f"generate {length} to {room}", options, store)
    prepare = partial(PrepareDecoder, read_ports, options, length)
    try:
        network = load(prepare(True), PageCaches(options, room))
    except UnsuitableError:
        network = None  # The second load waits until the first one's graph is freed.
    network = network or load(prepare(False), keep_last_logits)
    return (PagedDecoder if isinstance(network.model, PagedModel) else CopyingDecoder)(network)


def load_encoder(
    file: ModelFile,
    read_encoder_ports: Callable[[Model], EncoderPorts],
    first_decoder: ModelFile,
    read_ports: PortReader,
    decoder: GraphDecoder,
) -> Encoder:
    """Load the encoder that feeds a decoder, and the projection that `first_decoder` has in it."""
    options = replace(decoder.network.options, few_rows=False)
    ports, projection = decoder.ports, None
    if not (ports.encoded or ports.cross_inputs):
        raise NoDecoderError("its decoder has no input for the encoder's output")
    if ports.cross_inputs:
        pools = decoder.cross_pool.infos if isinstance(decoder, PagedDecoder) else {}
        purpose = f"project into {[(name, pool.dtype.name) for name, pool in pools.items()]}"
        transform = CutOutProjection(read_ports, options, ports, pools)
        projection = first_decoder.load(purpose, options, None, transform)
    return Encoder(file.load("encode", options, None, KeepEncoded(read_encoder_ports)), projection)
