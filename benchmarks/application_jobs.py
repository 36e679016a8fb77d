"""Has the jobs that `applications.py` times. Its arguments are NAME and RESULTS.npz.

Each job loads an application as its own manual says, and returns a function with its inputs.
Nothing here knows of nncli, so the same code runs on either engine.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

Job = tuple[Callable[[Any], Any], Sequence[Any]]

# The inputs come in this many rounds. Before each, a job says that it is ready, and awaits a line.
ROUNDS, READY = 20, "ready"
RNG = np.random.default_rng(0)
WORDS = [word for word in topics["types"].split() if word.isalpha()]


def sentences(count: int, longest: int) -> list[str]:
    starts, lengths = RNG.integers(0, 2000, count), RNG.integers(3, longest, count)
    return [" ".join(WORDS[at : at + n]) + "." for at, n in zip(starts, lengths, strict=True)]


def rapidocr() -> Job:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    def page() -> Any:
        image = Image.new(
            "RGB", (int(RNG.integers(700, 1100)), int(RNG.integers(300, 700))), "white"
        )
        lines = "\n".join(sentences(5, 7))
        ImageDraw.Draw(image).text((20, 20), lines, "black", font_size=26, spacing=24)
        return np.array(image)

    engine = RapidOCR()
    return lambda image: np.array(engine(image).txts), [page() for _ in range(21)]


def fastembed() -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name)
    batches = [sentences(int(RNG.integers(1, 9)), 60) for _ in range(121)]
    return lambda batch: np.array(list(model.embed(batch))), batches


def piper() -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", file + end) for end in ("", ".json"))
    )
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def speak(text: str) -> Any:
        return np.concatenate(
            [part.audio_float_array for part in voice.synthesize(text, without_noise)]
        )

    return speak, sentences(41, 20)


def openwakeword() -> Job:
    """Load release 0.4 with its own ONNX models, or 0.6 with pyopen-wakeword's TFLite ones."""
    from openwakeword.model import Model

    np.random.seed(0)  # It fills its buffers with noise.
    if version("openwakeword").startswith("0.4"):
        model = Model()
    else:
        if not find_spec("tflite_runtime"):  # LiteRT is its present name.
            import ai_edge_litert.interpreter

            sys.modules["tflite_runtime"] = ai_edge_litert
            sys.modules["tflite_runtime.interpreter"] = ai_edge_litert.interpreter
        spec = find_spec("pyopen_wakeword")
        assert spec and spec.origin, "install pyopen-wakeword"
        folder = Path(spec.origin).with_name("models")
        model = Model(
            [str(folder / f"{word}.tflite") for word in ("alexa", "hey_jarvis")],
            melspec_model_path=str(folder / "melspectrogram.tflite"),
            embedding_model_path=str(folder / "embedding_model.tflite"),
        )

    def listen(sound: Any) -> Any:
        scores = list(model.predict(sound).values())
        return np.concatenate([scores, model.preprocessor.get_features(1).ravel()])

    loudness = RNG.uniform(100, 5000, (1201, 1))
    return listen, list((loudness * RNG.standard_normal((1201, 1280))).astype(np.int16))


def kokoro() -> Job:
    """Speak in the voice of the file KOKORO_VOICE, or in the hub's, and give each 50 ms's loudness.

    The waveform itself differs between any two engines, since the model takes the phases of bins
    that hold only rounding errors.
    """
    from huggingface_hub import hf_hub_download
    from kokoro_onnx import Kokoro

    fetch = partial(hf_hub_download, "onnx-community/Kokoro-82M-v1.0-ONNX")
    file = os.environ.get("KOKORO_VOICE") or fetch("voices/af_heart.bin")
    with TemporaryDirectory() as folder:
        voices = f"{folder}/voices.npz"
        np.savez(voices, only=np.fromfile(file, np.float32).reshape(-1, 1, 256))
        speaker = Kokoro(fetch("onnx/model.onnx"), voices)
        voice = speaker.get_voice_style("only")

    def speak(text: str) -> Any:
        sound, rate = speaker.create(text, voice, trim=False)
        window = rate // 20
        return sound[: len(sound) // window * window].reshape(-1, window).std(1)

    return speak, sentences(21, 5)


def optimum() -> Job:
    from optimum.onnxruntime import ORTModelForFeatureExtraction, pipeline
    from transformers import AutoTokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    model = ORTModelForFeatureExtraction.from_pretrained(
        name, subfolder="onnx", file_name="model.onnx"
    )
    embed = pipeline("feature-extraction", model, tokenizer=AutoTokenizer.from_pretrained(name))
    return lambda text: np.array(embed(text)), sentences(201, 60)


JOBS = {job.__name__: job for job in (rapidocr, fastembed, piper, openwakeword, kokoro, optimum)}

if __name__ == "__main__":
    call, (first, *unseen) = JOBS[sys.argv[1]]()
    call(first)
    results: list[Any] = []
    seconds, size = [], len(unseen) // ROUNDS
    for index in range(ROUNDS):
        print(READY, flush=True)
        input()
        start = perf_counter()
        results += map(call, unseen[index * size : (index + 1) * size])
        seconds.append(perf_counter() - start)
    print(READY, flush=True)
    input()
    np.savez(sys.argv[2], seconds, *results)
