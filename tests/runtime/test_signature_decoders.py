"""A TFLite decoder whose logits are the mean of the embeddings of the tokens so far."""

import zipfile

import numpy as np
import pytest

import nncli
from support.tflite_models import Graph, Op, const, fed, options, result, save

ROOM, WORDS = 40, 12
TABLE = np.random.default_rng(0).normal(size=(WORDS, WORDS)).astype(np.float32)
TEXT = np.random.default_rng(1).integers(WORDS, size=ROOM).tolist()


def graph(length):
    tokens, places = fed(np.zeros((1, length), np.int32)), fed(np.zeros(length, np.int32))
    mask, cache = (fed(np.zeros((1, 1, *s), np.float32)) for s in ((length, ROOM), (ROOM, WORDS)))
    first, start = result(np.int32), result(np.int32)
    rows, new, updated, shares, logits = (result() for _ in range(5))
    zeros = const(np.int32([0, 0]))
    return Graph(
        Op("GATHER", [const(TABLE), tokens], rows),
        Op("RESHAPE", [rows, [1, 1, length, WORDS]], new),
        Op("SLICE", [places, [0], [1]], first),
        Op("CONCATENATION", [zeros, first, const(np.int32([0]))], start, options("Concatenation")),
        Op("DYNAMIC_UPDATE_SLICE", [cache, new, start], updated),
        Op("SOFTMAX", [mask], shares, options("Softmax", beta=1)),
        Op("BATCH_MATMUL", [shares, updated], logits),
        inputs=[tokens, places, mask, cache],
        outputs=[updated, logits],
    )


def model_file(*lengths, mask="mask", decode="decode"):
    names = ["tokens", "input_pos", mask, "kv_cache_k_0"], ["kv_cache_k_0", "logits"]
    keys = [*(f"prefill_{length}" for length in lengths), decode]
    signatures = {key: (at, *names) for at, key in enumerate(keys)}
    return save(*map(graph, (*lengths, 1)), signatures=signatures)


def generator(*lengths, **names):
    return nncli.load_generator(model_file(*lengths, **names))


@pytest.mark.parametrize("prefills", [(), (4, 16)])
@pytest.mark.parametrize("ends", [[1, 2, 3], [17, 18], [5, 6, 30, 31], [30, 39, 40], [40]])
def test_a_prompt_of_any_length_is_read_in_runs_of_fixed_ones(ends, prefills):
    model = generator(*prefills)._model
    model.logits(TEXT[::-1][:9])
    for end in [*ends, *ends[:1]]:
        np.testing.assert_allclose(model.logits(TEXT[:end]), TABLE[TEXT[:end]].mean(0), atol=1e-6)


def test_the_signatures_share_their_weights_and_write_into_one_cache():
    decoder = generator(16)._model._scheduler._decoder_for(1)
    assert decoder.prefill.network.store is decoder.decode.network.store
    state = decoder.new_state()
    (cache,) = state.caches.values()
    decoder.read([(state, TEXT[:20])])
    np.testing.assert_array_equal(cache[0, 0, :20], TABLE[TEXT[:20]])


def test_a_model_generates_from_the_bundle_in_a_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "chat.task", "w") as bundle:
        bundle.write(model_file(4), "TF_LITE_PREFILL_DECODE")
    tokens = nncli.load_generator(tmp_path).generate(TEXT[:9], max_tokens=1)
    assert list(tokens) == [TABLE[TEXT[:9]].mean(0).argmax()]


def test_the_cache_sets_the_context_length():
    model, text = generator(16), TEXT[:35]
    for token in model.generate(TEXT[:35]):
        assert token == TABLE[text].mean(0).argmax()
        text.append(token)
    assert (model.context_length, len(text)) == (ROOM, ROOM + 1)


@pytest.mark.parametrize(
    ("names", "cause"),
    [({"mask": "local"}, "cannot fill the input 'local'"), ({"decode": "run"}, "named 'decode'")],
)
def test_another_interface_is_refused(names, cause):
    with pytest.raises(nncli.ModelError, match=cause):
        generator(16, **names)
