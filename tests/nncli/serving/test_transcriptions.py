"""Test transcriptions with OpenAI's own client."""

import io
from contextlib import closing, nullcontext
from threading import Event

import numpy as np
import openai
import pytest
import soundfile

import nncli as library
from nncli._serving.call import ApiCall
from nncli._tasks.transcription import Transcription
from support.commands import DIGITS_ONNX, SEVEN, write_model
from support.servers import serving
from support.speech_models import FRENCH, save_recording, save_whisper
from support.text_models import write_json

# OpenAI's client calls translations deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")
# Each sample is a frame, and a tenth of its character's index.
CTC = """(float[1, t] input_values) => (float[1, t, 4] logits)
    <float[4] levels = {0, 0.1, 0.2, 0.3}, int64[1] axis = {2}>
    { each = Unsqueeze(input_values, axis) gap = Sub(each, levels) far = Abs(gap)
      logits = Neg(far) }"""


def wav(samples, rate):
    soundfile.write(file := io.BytesIO(), samples, rate, format="WAV")
    return "talk.wav", file.getvalue()


TOO = wav(np.tile([3, 3, 2, 0, 2, 2, 1], 2) / 10, 10)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (ctc := tmp_path_factory.mktemp("models") / "ctc").mkdir()
    write_json(ctc, "config.json", {"architectures": ["Wav2Vec2ForCTC"]})
    write_json(ctc, "vocab.json", {"<pad>": 0, "|": 1, "O": 2, "T": 3})
    write_json(ctc, "preprocessor_config.json", {"sampling_rate": 10})
    write_model(ctc, CTC)
    save_whisper(ctc.with_name("whisper"))
    with serving(ctc, ctc.with_name("whisper"), DIGITS_ONNX, max_seconds=20) as caller:
        yield caller


@pytest.fixture
def transcribe(server):
    create = server.openai.audio.transcriptions.create
    return lambda **options: create(**{"model": "ctc", "file": TOO} | options)


def test_a_ctc_model_gives_text(transcribe):
    found = transcribe(temperature=0)
    assert (found.text, found.usage.seconds) == ("TOO TOO", 2)
    assert transcribe(response_format="text") == "TOO TOO\n"
    delta, done = transcribe(stream=True)
    assert (delta.delta, done.text) == ("TOO TOO", "TOO TOO")


def test_whisper_gives_each_format(tmp_path, server, transcribe):
    save_recording(path := tmp_path / "talk.wav")
    save_whisper(tmp_path / "whisper")
    expected, whisper = (
        library.pipeline(tmp_path / "whisper")(path),
        {"model": "whisper", "file": path},
    )
    assert transcribe(**whisper).text == expected.text == "bonjour le monde a<b -->"
    timed = transcribe(
        **whisper, response_format="verbose_json", timestamp_granularities=["segment"]
    )
    assert (timed.language, timed.duration) == ("fr", soundfile.info(path).duration)
    assert [(one.start, one.end, one.text) for one in timed.segments] == expected.segments
    assert transcribe(**whisper, response_format="srt") == expected.to_srt()
    assert transcribe(**whisper, response_format="vtt") == expected.to_vtt()
    *deltas, done = transcribe(**whisper, stream=True)
    assert (len(deltas), "".join(one.delta for one in deltas)) == (3, done.text)
    assert server.ask("/predict?model=whisper", path.read_bytes())["answer"] == expected.to_json()


def test_each_request_has_its_own_language_and_task(tmp_path, server, transcribe):
    save_recording(path := tmp_path / "talk.wav", (FRENCH, 1))
    whisper = {"model": "whisper", "file": path}
    assert server.openai.audio.translations.create(**whisper).text == "hello"
    timed = whisper | {"response_format": "verbose_json"}
    assert [transcribe(**timed, **x).language for x in ({"language": "en"}, {})] == ["en", "fr"]
    with pytest.raises(openai.BadRequestError, match="no language"):
        transcribe(**whisper, language="xx")


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"prompt": "names"}, "prompt"),
        ({"temperature": 0.5}, "temperature"),
        ({"timestamp_granularities": ["word", "segment"]}, "timestamp_granularities[]"),
        ({"response_format": "srt"}, "response_format"),
        ({"language": "fr"}, "language"),
        ({"file": SEVEN}, "file"),
        ({"file": ("talk.wav", TOO[1][:30])}, None),
        ({"model": "digits_float"}, "model"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(transcribe, options, param):
    with pytest.raises(openai.BadRequestError) as caught:
        transcribe(**options)
    assert caught.value.param == param


def test_a_long_recording_is_refused(transcribe):
    with pytest.raises(openai.APIStatusError, match="--max-seconds") as caught:
        transcribe(file=wav(np.zeros(201), 10))
    assert caught.value.status_code == 413


def test_whisper_stops_for_a_client_that_leaves_during_a_silence(server, monkeypatch):
    def decode(*details):
        windows.append(details)
        has_begun.set()
        assert calls[0].has_left.wait(60)
        return [], None

    calls, windows, has_begun = [], [], Event()
    monkeypatch.setattr(ApiCall, "computing", lambda call: nullcontext(calls.append(call)))
    monkeypatch.setattr(Transcription, "_decode", decode)
    with closing(server.send("/predict?model=whisper", wav(np.zeros(160_000), 16_000)[1])):
        assert has_begun.wait(60)
    server.wait_for_active(0)
    assert len(windows) == 1
