"""Generations share a model's steps and prefixes, and none is changed by its neighbours."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.runtime.generation import loading
from support.decoders import WORDS, peer_logits, save_decoder

TEXT = np.random.default_rng(3).integers(WORDS, size=300).tolist()
PROMPTS = [TEXT[at : at + size] for at, size in enumerate([1, 2, 47, 48, 5, 257, 9])]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_decoder(folder, precision="int4")
    return nncli.load_generator(folder, threads=2)


@pytest.fixture
def generator(loaded):
    loaded._model._scheduler._recent.clear()
    return loaded


@pytest.fixture
def steps(generator, monkeypatch):
    """Each step so far, as the number of tokens that each of its sequences read."""
    decoder, sizes = generator._model._scheduler._decoder_for(1), []

    def noting(pieces, read=decoder.read):
        sizes.append([len(ids) for _, ids in pieces])
        read(pieces)

    monkeypatch.setattr(decoder, "read", noting)
    return sizes


@pytest.mark.parametrize("options", [{}, {"temperature": 1, "seed": 4}, {"num_beams": 3}])
def test_many_prompts_get_what_each_gets_alone(generator, steps, options):
    together = generator.generate_many(PROMPTS, max_tokens=10, **options)
    assert len(steps) <= 12
    assert [list(generator.generate(x, max_tokens=10, **options)) for x in PROMPTS] == together


def test_a_prompts_logits_are_the_same_whatever_was_reused(generator):
    fresh = generator._model.logits(TEXT[:257])
    np.testing.assert_array_equal(generator._model.logits(TEXT[:257]), fresh)


def test_more_prompts_than_places_wait_their_turn(generator, steps):
    prompts = [[n % WORDS, 3] for n in range(140)]
    answers = generator.generate_many(prompts, max_tokens=2)
    assert max(map(len, steps)) == 32
    assert answers[WORDS:] == answers[: 140 - WORDS]
    assert generator.generate_many([]) == []


def test_a_shared_prefix_is_read_once(generator, steps):
    prompts = [[*TEXT[:100], n, n] for n in range(4)]
    generator.generate_many(prompts, max_tokens=1)
    assert steps == [[102], [2, 2, 2]]
    later = generator.generate([*TEXT[:70], 1, 1, 1], max_tokens=1)
    assert (len(list(later)), later.cached_tokens, steps[-1]) == (1, 70, [3])


def test_iterators_join_the_same_steps_and_leave_when_closed_or_dropped(generator, steps):
    first, closed, dropped = (generator.generate([n]) for n in range(3))
    for one in (first, closed, dropped):
        next(one)
    assert steps == [[1], [1, 1], [1, 1, 1]]
    closed.close()
    del one, dropped
    for _ in range(3):
        next(first)
    assert (steps[3:], list(closed), closed.stopped_by) == ([[1]], [], None)


def test_an_idle_iterator_gets_only_a_little_ahead(generator, steps):
    idle = generator.generate([1])
    start = [next(idle)]
    list(generator.generate([2], max_tokens=20))
    assert sum(len(step) == 2 for step in steps) == 8
    start += [next(idle) for _ in range(11)]
    assert start == list(generator.generate([1], max_tokens=12))


def test_threads_get_their_own_answers_and_the_blocks_come_back(generator):
    expected = generator.generate_many(PROMPTS, max_tokens=30)
    with ThreadPoolExecutor(5) as threads:
        found = threads.map(lambda ids: list(generator.generate(ids, max_tokens=30)), PROMPTS * 2)
        assert list(found) == expected * 2
    scheduler = generator._model._scheduler
    scheduler._recent.clear()
    pool = scheduler._decoder_for(1).pool
    assert sorted(pool._free) == list(range(pool._size))


@pytest.mark.parametrize("fault", [ZeroDivisionError, KeyboardInterrupt])
def test_one_generations_fault_spares_the_others(generator, fault):
    def processor(tokens, logits):
        if len(tokens) == 3 and not raised:
            raised.append(True)
            raise fault

    model, raised = generator._model, []
    expected, sound = (
        list(generator.generate([2], max_tokens=6)),
        generator.generate([2], max_tokens=6),
    )
    first = next(sound)
    faulty = model.start([1], replace(model.decoding, processors=[processor]))
    with pytest.raises(fault):
        list(faulty)
    assert [first, *sound] == expected
    if fault is KeyboardInterrupt:  # Its logits have been edited, so it must not choose again.
        with pytest.raises(nncli.Error, match="interrupted"):
            list(faulty)


def test_a_sequence_that_cannot_run_spares_the_others(tmp_path):
    save_decoder(tmp_path)
    (tmp_path / "config.json").unlink()  # Only the table of rotations now limits a text.
    generator = nncli.load_generator(tmp_path)
    doomed, sound = generator.generate([1] * 399), generator.generate([1], max_tokens=5)
    next(doomed)
    assert list(sound) == list(generator.generate([1], max_tokens=5))
    with pytest.raises(nncli.InputError, match="400"):
        list(doomed)


def assert_greedy(generator, model, prompt, count):
    text = list(prompt)
    for token in generator.generate(prompt, max_tokens=count):
        assert token == peer_logits(model, text)[-1].argmax()
        text.append(token)
    assert len(text) == len(prompt) + count


def test_long_rotation_tables_serve_all_of_a_long_text(tmp_path):
    model = save_decoder(tmp_path, "phi3")
    generator = nncli.load_generator(tmp_path)
    assert_greedy(generator, model, TEXT[:27], 8)
    for count in (30, 31, 300):
        expected = peer_logits(model, TEXT[:count])[-1]
        np.testing.assert_allclose(generator._model.logits(TEXT[:count]), expected, atol=1e-4)


def test_masks_are_measured_again_for_a_longer_text(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "FIRST_ROOM", 5)  # This is too short to show the window.
    model = save_decoder(tmp_path, "gemma", "spelled")
    assert_greedy(nncli.load_generator(tmp_path), model, TEXT[:3], 9)
