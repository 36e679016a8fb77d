"""A decoder gives, token by token, the logits that ONNX Runtime gives for the whole text."""

from copy import deepcopy

import numpy as np
import onnx
import pytest

import nncli
from nncli._api import parser_for
from nncli._card.decoders import decoder_ports
from nncli.runtime.generation.decoder import CHUNK, CopyingDecoder
from nncli.runtime.generation.decoding import Decoding
from nncli.runtime.generation.loading import Decoders, ModelFile
from nncli.runtime.generation.sampling import Sampler
from nncli.runtime.options import Options
from support.decoders import (
    CONTEXT,
    FAMILIES,
    LAYERS,
    WORDS,
    Writer,
    cache_names,
    peer_logits,
    save_decoder,
    whole_text,
)

FORMS = "grouped", "standard", "spelled"
TEXT = np.random.default_rng(1).integers(WORDS, size=CHUNK + 50).tolist()


def decoder_in(folder, **options):
    file = ModelFile(parser_for(folder / "model.onnx"))
    return Decoders(file, decoder_ports, Options(**{"threads": 2} | options), CONTEXT).first


def assert_reads(state, expected, ends, atol):
    for end in ends:
        state.decoder.read([(state, TEXT[len(state.tokens) : end])])
        np.testing.assert_allclose(state.logits, expected[end - 1], atol=atol, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "float16", "int8", "int4"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(family, form, precision, tmp_path):
    expected = peer_logits(save_decoder(tmp_path, family, form, precision), TEXT[:30])
    decoder = decoder_in(tmp_path)
    assert len(decoder.pool.infos) == 2 * LAYERS
    # The logits reach 4, where float16 has steps of 0.004. A quantized model's cache is float16.
    atol = 1e-4 if precision == "float32" else 0.03 if precision == "float16" else 0.005
    assert_reads(decoder.new_state(), expected, [9, 10, 11, 12, 29, 30], atol)


@pytest.mark.parametrize("form", FORMS)
def test_a_long_text_is_read_in_chunks_and_its_cache_grows(form, tmp_path):
    expected = peer_logits(save_decoder(tmp_path, "qwen", form), TEXT)
    decoder = decoder_in(tmp_path)
    assert_reads(decoder.new_state(), expected, [CHUNK + 20, CHUNK + 21], 1e-4)
    assert_reads(decoder.new_state(), expected, range(CHUNK - 2, CHUNK + 3), 1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{"backends": ("reference",)}, {"optimize": False}])
def test_it_means_the_same_without_the_native_code_or_the_optimizer(form, options, tmp_path):
    expected = peer_logits(save_decoder(tmp_path, "gemma", form), TEXT[:12])
    assert_reads(decoder_in(tmp_path, **options).new_state(), expected, [10, 11, 12], 1e-4)


def test_a_cache_of_one_window_is_given_room_for_it(tmp_path):
    expected = peer_logits(save_decoder(tmp_path, "gemma"), TEXT[:30])
    model = save_decoder(tmp_path, "gemma", "windowed")
    assert_reads(
        decoder_in(tmp_path).new_state(), expected, [2, 3, 4, 5, 6, 7, 20, 21, 22, 30], 1e-4
    )
    network, feeds = nncli.load(tmp_path / "model.onnx"), whole_text(model, TEXT[:3])
    for room in (9, 8, 7, 6, 5):
        caches = dict.fromkeys(cache_names("past_key_values"), np.zeros((1, 2, room, 16), "f"))
        np.testing.assert_allclose(
            network.run(feeds | caches)["logits"][0], expected[:3], atol=1e-4
        )
    for short in (feeds, feeds | {name: cache[:, :, :4] for name, cache in caches.items()}):
        with pytest.raises(nncli.Error, match="room for the window of 5"):
            network.run(short)


@pytest.mark.parametrize("form", [*FORMS, "windowed"])
def test_sequences_of_any_lengths_share_a_run(form, tmp_path):
    model = save_decoder(tmp_path, "gemma")
    save_decoder(tmp_path, "gemma", form)
    decoder, texts = decoder_in(tmp_path), [TEXT[:120], TEXT[7:60], TEXT[3:9]]
    expected, states = [peer_logits(model, x) for x in texts], [decoder.new_state() for _ in texts]
    for ends in ([47, 1, 2], [48, 50, 3], [49, 51, 4], [120, 52, 5]):
        steps = list(zip(states, texts, expected, ends, strict=True))
        decoder.read([(state, text[len(state.tokens) : end]) for state, text, _, end in steps])
        for state, _, logits, end in steps:
            np.testing.assert_allclose(state.logits, logits[end - 1], atol=1e-4)


@pytest.mark.parametrize("count", [6, 48, 50])
def test_a_fork_and_its_parent_go_their_own_ways(count, tmp_path):
    model, decoder = save_decoder(tmp_path), decoder_in(tmp_path)
    parent, other = decoder.new_state(), [*TEXT[:count], 1, 2, 3]
    decoder.read([(parent, TEXT[:50])])
    fork = parent.fork(count)
    decoder.read([(fork, other[count:]), (parent, TEXT[50:52])])
    np.testing.assert_allclose(fork.logits, peer_logits(model, other)[-1], atol=1e-4)
    assert_reads(parent, peer_logits(model, TEXT[:53]), [53], 1e-4)


@pytest.mark.parametrize("is_paged", [True, False])
def test_a_merged_decoders_branch_with_a_past_needs_no_causal_mask(is_paged, tmp_path):
    expected = peer_logits(save_decoder(tmp_path, form="spelled"), TEXT[:20])
    first, later = (Writer("llama", "spelled", "float32") for _ in range(2))
    later.visible = lambda: later.op("Cast", later.op("Unsqueeze", "attention_mask", [1, 2]), to=9)
    model = first.model()
    branches = {"then_branch": later.model().graph, "else_branch": deepcopy(model.graph)}
    for branch in branches.values():
        del branch.input[:]
    graph = model.graph
    if not is_paged:  # Items cannot be tokens where the file fixes the batch.
        graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", 9, [1]))
    del graph.node[:], graph.initializer[:]
    outputs = [output.name for output in graph.output]
    graph.node.append(onnx.helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    onnx.save(model, tmp_path / "model.onnx")
    state = decoder_in(tmp_path).new_state()
    assert isinstance(state.decoder, CopyingDecoder) != is_paged
    assert_reads(state, expected, [9, 19, 20], 1e-4)


@pytest.mark.parametrize("form", ["standard", "spelled"])
@pytest.mark.parametrize("family", ["gemma", "gpt2"])
def test_a_file_that_fixes_the_batch_is_paged(family, form, tmp_path):
    model = save_decoder(tmp_path, family, form)
    expected = peer_logits(model, TEXT[:60])
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(model, tmp_path / "model.onnx")
    decoder = decoder_in(tmp_path)
    assert len(decoder.pool.infos) == 2 * LAYERS
    assert_reads(decoder.new_state(), expected, [9, 10, 59, 60], 1e-4)


def test_what_a_freed_block_holds_does_not_reach_the_next_sequence(tmp_path):
    expected, decoder = peer_logits(save_decoder(tmp_path), TEXT[:52]), decoder_in(tmp_path)
    assert_reads(decoder.new_state(), expected, [3], 1e-4)
    for array in decoder.pool.arrays.values():
        array.fill(np.nan)
    assert_reads(decoder.new_state(), expected, [1, 2, 21, 22, 51, 52], 1e-4)


def test_a_cache_that_cannot_be_paged_is_fed_back(tmp_path):
    model = save_decoder(tmp_path, form="spelled")
    expected = peer_logits(model, TEXT[:12])
    join = next(node for node in model.graph.node if node.output[0] == "present.0.key")
    join.output[0] = "joined"
    negated = [("joined", "negated"), ("negated", "present.0.key")]
    at = list(model.graph.node).index(join) + 1
    for x, y in reversed(negated):
        model.graph.node.insert(at, onnx.helper.make_node("Neg", [x], [y]))
    onnx.save(model, tmp_path / "model.onnx")
    state = decoder_in(tmp_path, optimize=False).new_state()
    assert isinstance(state.decoder, CopyingDecoder)
    assert_reads(state, expected, [9, 10, 12], 1e-4)
    assert (state.reusable(11), state.reusable(12)) == (0, 12)


@pytest.mark.parametrize("form", FORMS)
def test_a_loop_around_run_leaves_the_earlier_caches_alone(form, tmp_path):
    model = save_decoder(tmp_path, form=form)
    network, expected = nncli.load(tmp_path / "model.onnx"), peer_logits(model, TEXT[:9])
    _, *caches = network.run(whole_text(model, TEXT[:8])).values()
    before = [cache.copy() for cache in caches]
    for token in (5, TEXT[8]):
        feeds = whole_text(model, [*TEXT[:8], token])
        feeds |= {name: feeds[name][:, 8:] for name in ("input_ids", "position_ids")}
        logits = network.run(feeds | dict(zip(feeds, caches, strict=False)))["logits"]
    np.testing.assert_allclose(logits[0, 0], expected[8], atol=1e-4)
    np.testing.assert_array_equal(caches, before)


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0, 1, 0, 0]),
        ({"temperature": 1}, [0.15, 0.5, 0.05, 0.3]),
        ({"temperature": 0.5}, np.square([0.15, 0.5, 0.05, 0.3]) / 0.365),
        ({"temperature": 1, "top_k": 2}, [0, 5 / 8, 0, 3 / 8]),
        ({"temperature": 1, "top_p": 0.79}, [0, 5 / 8, 0, 3 / 8]),
        ({"temperature": 1, "top_p": 0.81}, [3 / 19, 10 / 19, 0, 6 / 19]),
        ({"temperature": 1, "top_p": 0.01}, [0, 1, 0, 0]),
        ({"temperature": 1, "min_p": 0.5}, [0, 5 / 8, 0, 3 / 8]),
        # The entropy is 1.14, and the surprisals are 1.90, 0.69, 3.00 and 1.20.
        ({"temperature": 1, "typical_p": 0.25}, [0, 0, 0, 1]),
        ({"temperature": 1, "typical_p": 0.5}, [0, 5 / 8, 0, 3 / 8]),
        ({"temperature": 1, "epsilon_cutoff": 0.1}, [3 / 19, 10 / 19, 0, 6 / 19]),
        ({"temperature": 1, "eta_cutoff": 0.4}, [0, 5 / 8, 0, 3 / 8]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"temperature": 0, "top_k": 3}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_odds(options, shares):
    sampler, logits = Sampler(Decoding(**options, seed=0)), np.log([0.15, 0.5, 0.05, 0.3]) + 50
    counts = np.bincount([sampler.choose(logits) for _ in range(2000)], minlength=4)
    np.testing.assert_allclose(counts / 2000, shares, atol=0.03)
    assert not counts[np.equal(shares, 0)].any()


def test_no_token_is_chosen_from_logits_with_a_nan():
    with pytest.raises(nncli.ModelError, match="a logit of nan"):
        Sampler(Decoding()).choose(np.array([3, np.nan, 1]))
