"""Tokens are chosen as the model's files and the caller say.

The model's logits are a row of a table, which its last token picks.
"""

from itertools import product

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.numpy_helper import from_array

import nncli
from support.text_models import write_json

END = 5
# After any token, 1 is the likeliest, and the others follow closely in their order.
CLOSE = np.tile([0, 10, 9.9, 9.8, 9.7, 9.6], (6, 1))
RANDOM = np.random.default_rng(5).normal(0, 1, (6, 6))
GRAPH = """<ir_version: 10, opset_import: ["": 21]> table
(int64[b, n] input_ids, float[b, 1, p, 1] past_key) => (float[b, n, 6] logits, float[b, 1, t, 1] present_key)
<int64[2] axes = {1, 3}> {
    logits = Gather(table, input_ids)
    floats = Cast<to = 1>(input_ids)
    new = Unsqueeze(floats, axes)
    present_key = Concat<axis = 2>(past_key, new)
}"""  # noqa: E501


@pytest.fixture
def load(tmp_path):
    def load(settings=None, table=CLOSE, **files):
        model = onnx.parser.parse_model(GRAPH)
        model.graph.initializer.append(from_array(np.float32(table), "table"))
        onnx.save(model, tmp_path / "model.onnx")
        files = {"generation_config": {"eos_token_id": END} | (settings or {})} | files
        for name, contents in files.items():
            if contents is not None:
                write_json(tmp_path, f"{name}.json", contents)
        return nncli.load_generator(tmp_path, threads=1)

    return load


@pytest.mark.parametrize(
    ("settings", "options", "expected"),
    [
        ({}, {}, [1, 1, 1, 1, 1]),
        ({"repetition_penalty": 1.1}, {}, [1, 2, 3, 4]),
        ({"repetition_penalty": 1.1}, {"repetition_penalty": 1}, [1, 1, 1, 1, 1]),
        ({"repetition_penalty": 1.1, "min_new_tokens": 5}, {}, [1, 2, 3, 4, 1]),
        ({"repetition_penalty": 1.1, "min_length": 6}, {}, [1, 2, 3, 4, 1]),
        ({"repetition_penalty": 1.1, "min_length": 5}, {}, [1, 2, 3, 4]),
        ({"repetition_penalty": 1.1, "min_length": 6}, {"min_tokens": 0}, [1, 2, 3, 4]),
        ({"repetition_penalty": 1.1, "min_length": 6, "min_new_tokens": 1}, {}, [1, 2, 3, 4]),
        ({"no_repeat_ngram_size": 2}, {}, [1, 1, 2, 1, 3]),
        ({"suppress_tokens": [1, 99], "begin_suppress_tokens": [2]}, {}, [3, 2, 2, 2, 2]),
        ({"bad_words_ids": [[2], [1, 1], [END]]}, {}, [1, 3, 1, 3, 1]),
        ({"sequence_bias": [[[1, 4], 1.0]]}, {}, [1, 4, 1, 4, 1]),
        ({"forced_bos_token_id": 4, "begin_suppress_tokens": [1]}, {}, [4, 2, 1, 1, 1]),
        ({"forced_decoder_ids": [[1, None], [2, 3]], "forced_eos_token_id": END}, {}, [1, 3, 1, 1]),
        ({"max_new_tokens": 2, "max_length": 2}, {"max_tokens": None}, [1, 1]),
        ({"do_sample": True, "num_beams": 3, "temperature": 9}, {"temperature": 0}, [1] * 5),
        ({"do_sample": True, "top_k": 1}, {}, [1, 1, 1, 1, 1]),
        ({"do_sample": False, "temperature": 9}, {}, [1, 1, 1, 1, 1]),
        ({"do_sample": True, "epsilon_cutoff": 0.9}, {}, [1, 1, 1, 1, 1]),
        ({"num_beam_groups": 1, "penalty_alpha": 0.0, "top_h": 0.4}, {}, [1, 1, 1, 1, 1]),
        ({}, {"presence_penalty": 0.15}, [1, 2, 1, 1, 1]),
        ({}, {"frequency_penalty": 0.13}, [1, 2, 1, 3, 2]),
        ({}, {"logit_bias": {3: 0.5}, "first_token": 0}, [0, 3, 3, 3, 3]),
    ],
)
def test_each_rule(load, settings, options, expected):
    assert list(load(settings).generate([0], **{"max_tokens": 5} | options)) == expected


def test_the_files_outrank_one_another_as_in_genai_and_transformers(load):
    def first(**files):
        return next(load(**files).generate([0]))

    config, generation = {"suppress_tokens": [1]}, {"suppress_tokens": [1, 2]}
    assert first(generation_config=None, config=config) == 2
    assert first(generation_config={"top_k": 2}) == 1
    assert first(generation_config=generation) == 3
    assert first(generation_config=generation, genai_config={"search": config}) == 2


def test_a_model_that_asks_for_sampling_gets_it_with_its_own_settings(load):
    generator = load({"do_sample": True, "top_k": 2, "temperature": 0.5})
    assert set(generator.generate([0], max_tokens=40, seed=0)) == {1, 2}
    assert set(generator.generate([0], max_tokens=40, seed=0, top_k=3)) == {1, 2, 3}
    drawn = [list(generator.generate([0], max_tokens=9, seed=n, num_beams=2)) for n in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_genais_seed_repeats_the_draws(load):
    generator = load(genai_config={"search": {"do_sample": True, "random_seed": 7}})
    first, second, seeded = (
        list(generator.generate([0], max_tokens=30, stop_tokens=(), seed=x))
        for x in (None, None, 7)
    )
    assert first == second == seeded


@pytest.mark.parametrize(
    "settings", [{"num_beam_groups": 2, "num_beams": 4}, {"penalty_alpha": 0.6, "top_k": 4}]
)
def test_a_search_that_nncli_lacks_is_refused_unless_the_caller_chooses_one(load, settings):
    generator = load(settings)
    with pytest.raises(nncli.ModelError, match=f"has {min(settings)} = .* --temperature"):
        generator.generate([0])
    assert list(generator.generate([0], max_tokens=2, temperature=0)) == [1, 1]


@pytest.mark.parametrize("beams", [1, 2])
def test_a_stop_token_that_the_limit_forces_is_a_cut(load, beams):
    generator = load({"forced_eos_token_id": END, "min_new_tokens": 3, "num_beams": beams})
    generation = generator.generate([0], max_tokens=3)
    assert (list(generation), generation.stopped_by) == ([1, 1], "max_tokens")


@pytest.mark.parametrize("penalty", [0, 1, 3])
def test_enough_beams_find_the_best_answer_of_all(load, penalty):
    scores = RANDOM - np.log(np.exp(RANDOM).sum(1, keepdims=True))
    answers = [[*x, END][:3] for size in range(4) for x in product(range(END), repeat=size)]
    best = max(answers, key=lambda x: scores[[0, *x[:-1]], x].sum() / len(x) ** penalty)
    settings = {"num_beams": 200, "length_penalty": penalty, "early_stopping": "never"}
    generation = load(settings, RANDOM).generate([0], max_tokens=3)
    assert list(generation) == [token for token in best if token != END]
    assert generation.stopped_by == ("stop_token" if END in best else "max_tokens")


def test_beams_look_past_the_likeliest_token(load):
    table = np.zeros((6, 6))
    table[0, 1:3], table[2, 3], table[3, END] = (5, 4.9), 9, 9
    generator = load({"num_beams": 2, "early_stopping": True}, table)
    assert list(generator.generate([0], max_tokens=6)) == [2, 3]
    assert next(generator.generate([0], temperature=0)) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": "4"},
        {"repetition_penalty": -1},
        {"bad_words_ids": [["a"]]},
        {"sequence_bias": [1]},
    ],
)
def test_a_bad_setting_is_named(load, settings):
    with pytest.raises(nncli.ModelError, match=f"generation_config.json has {min(settings)}"):
        load(settings)
