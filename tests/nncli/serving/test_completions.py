"""Test chat and completions with OpenAI's own client, against the generator that they call."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import nncli as library
from support.commands import DIGITS_ONNX
from support.decoders import CONTEXT, WORDS, save_decoder
from support.servers import serving
from support.text_models import write_json

# OpenAI's client calls plain completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")
ROLES = ["?", "<system>", "<user>", "<assistant>"]
TEMPLATE = "{% for one in messages %}<{{ one.role }}> {{ one.content }} {% endfor %}<assistant>"
VOCABULARY = [*ROLES, *(f"w{at}" for at in range(len(ROLES), WORDS))]
MESSAGES = [{"role": "system", "content": "w9"}, {"role": "user", "content": "w11 w12"}]
CHAT_IDS = [1, 9, 2, 11, 12, 3]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_decoder(folder := tmp_path_factory.mktemp("models") / "tiny")
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(VOCABULARY)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder, "tokenizer_config.json", {"chat_template": TEMPLATE})
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, DIGITS_ONNX, max_prompt=5000) as caller:
        yield caller


@pytest.fixture(scope="module")
def words(folder):
    """Return the words that the generator itself continues some ids with."""
    generator = library.load_generator(folder, threads=1)

    def continuation(ids, count, **options):
        return [VOCABULARY[x] for x in generator.generate(ids, max_tokens=count, **options)]

    return continuation


@pytest.fixture
def chat(server):
    create = server.openai.chat.completions.create
    return lambda **options: create(**{"model": "tiny", "messages": MESSAGES} | options)


def test_a_chat_whole_and_streamed(chat, words):
    whole, expected = chat(max_completion_tokens=8), " ".join(words(CHAT_IDS, 8))
    (choice,), usage = whole.choices, whole.usage
    assert (choice.message.role, choice.message.content) == ("assistant", expected)
    assert choice.finish_reason == "length"
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (6, 8, 14)
    *chunks, last = chat(max_tokens=8, stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert (deltas[0].role, "".join(x.content or "" for x in deltas)) == ("assistant", expected)
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 9 + ["length"]
    assert (last.choices, last.usage.total_tokens, last.id) == ([], 14, chunks[0].id)


def test_other_spellings_of_a_chat_and_parameters_that_ask_for_nothing(chat, words):
    parts = [{"type": "text", "text": "w11"}, {"type": "text", "text": "w12"}]
    messages = [{"role": "developer", "content": "w9"}, {"role": "user", "content": parts}]
    idle = {"user": "me", "tools": [], "logprobs": False, "stop": None, "presence_penalty": 0}
    answer = chat(messages=messages, max_tokens=3, **idle).choices[0].message
    assert answer.content.split() == words(CHAT_IDS, 3)
    later = chat(messages=[*messages, answer, {"role": "user", "content": "w5"}], max_tokens=1)
    assert later.usage.prompt_tokens == 12


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_may_span_tokens(chat, words, stream):
    text = " ".join(expected := words(CHAT_IDS, 8))
    stop = f"{expected[3][-1]} {expected[4]}"
    found = chat(stop=["never", stop], stream=stream)
    choices = [chunk.choices[0] for chunk in found] if stream else found.choices
    content = "".join((x.delta if stream else x.message).content or "" for x in choices)
    assert (content, choices[-1].finish_reason) == (text[: text.index(stop)], "stop")


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.5, "seed": 3},
        {"top_p": 0.5, "seed": 4},
        {"frequency_penalty": 2, "presence_penalty": -2},
        {"logit_bias": {7: 100}},
    ],
)
def test_settings_reach_the_generator(chat, words, options):
    found = chat(max_tokens=40, **options).choices[0].message.content.split()
    assert found == words(CHAT_IDS, 40, **options) != words(CHAT_IDS, 40)


def test_each_choice_has_its_own_seed(chat, words):
    found = chat(max_tokens=6, temperature=1, seed=5, n=3)
    expected = [words(CHAT_IDS, 6, temperature=1, seed=seed) for seed in (5, 6, 7)]
    assert [choice.message.content.split() for choice in found.choices] == expected
    assert (found.usage.prompt_tokens, found.usage.completion_tokens) == (6, 18)


def test_completions_of_texts_and_of_ids(server, words):
    create = server.openai.completions.create
    first, second = ("".join(f" {word}" for word in words(ids, 16)) for ids in ([11, 12], [13]))
    assert create(model="tiny", prompt="w11 w12").choices[0].text == first
    assert [x.text for x in create(model="tiny", prompt=[[11, 12], [13]]).choices] == [
        first,
        second,
    ]
    assert create(model="tiny", prompt=[13], echo=True).choices[0].text == "w13" + second
    texts = ["", ""]
    for chunk in create(model="tiny", prompt=["w11 w12", "w13"], stream=True, echo=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == ["w11 w12" + first, "w13" + second]


def test_concurrent_clients_get_their_own_answers(server, words):
    def ask(token):
        answer = server.openai.completions.create(model="tiny", prompt=[token] * 3, max_tokens=30)
        return answer.choices[0].text.split()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(10, 18))) == [words([x] * 3, 30) for x in range(10, 18)]


def test_a_client_that_leaves_a_stream_stops_it(server, chat):
    counter = 'nncli_tokens_total{kind="generated",model="tiny"}'
    before = server.metric(counter)
    with chat(stream=True, n=32, temperature=1) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
    server.wait_for_active(0)
    assert 0 < server.metric(counter) - before < 32 * (CONTEXT - len(CHAT_IDS))


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"logprobs": True}, "logprobs"),
        ({"extra_body": {"unheard_of": 1}}, "unheard_of"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": "5"}, "max_tokens"),
        ({"stop": [""]}, "stop"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "w5"}]}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages"),
        ({"model": "digits_float"}, "model"),
        ({"logit_bias": {WORDS: 1}}, None),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_what_cannot_be_obeyed_is_refused(chat, options, param, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(stream=stream, **options)
    assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")


def test_a_prompt_past_the_context_or_the_limit(chat):
    for count, status, code in (
        (CONTEXT, 400, "context_length_exceeded"),
        (2000, 413, "request_too_large"),
    ):
        with pytest.raises(openai.APIStatusError) as caught:
            chat(messages=[{"role": "user", "content": "w5 " * count}])
        assert (caught.value.status_code, caught.value.code) == (status, code)


def test_a_language_model_also_predicts(server):
    outputs = server.ask("/predict?model=tiny", {"input_ids": [[11, 12]]})["outputs"]
    assert (outputs[0]["name"], outputs[0]["shape"]) == ("logits", [1, 2, WORDS])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "user"}, "'messages[2].content' is missing"),
        ({"role": "tool", "content": ""}, "'messages[2].role' is not valid"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "'messages[2].content[0].type' is"),
        ({"role": "user", "content": "", "audio": {}}, "support 'messages[2].audio'"),
    ],
)
def test_a_refusal_says_where_the_fault_is(server, message, cause):
    body = {"model": "tiny", "messages": [*MESSAGES, message]}
    assert cause in server.refusal("/v1/chat/completions", body)


def test_a_language_model_is_not_loaded_again_to_refuse_embeddings(server, monkeypatch):
    monkeypatch.delattr("nncli._serving.models.ServedModel.pipeline")
    assert "cannot embed" in server.refusal("/v1/embeddings", {"model": "tiny", "input": "w9"})
