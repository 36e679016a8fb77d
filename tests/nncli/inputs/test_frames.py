"""Test videos, animations, and the compressed sounds that the `media` extra reads."""

import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from support.commands import nncli, nncli_json, refusal, write_identity

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SHADES = [0, 100, 200]
FRAMES = [Image.new("RGB", (16, 16), (shade,) * 3) for shade in SHADES]


@pytest.fixture
def model(tmp_path):
    return write_identity(tmp_path, "uint8[1, 8, 8, 3]")


def write_video(name):
    with av.open(name, "w") as container:
        stream = container.add_stream("mpeg4", rate=2, width=16, height=16)
        for frame in [*map(av.VideoFrame.from_image, FRAMES), None]:
            container.mux(stream.encode(frame))
    return name


def shades(run):
    return [row["outputs"][0]["mean"] for row in run["rows"]]


@pytest.mark.parametrize("name", ["film.gif", "film.tiff", "film.png"])
def test_each_frame_of_an_image_file_gets_a_row(model, name):
    FRAMES[0].save(name, save_all=True, append_images=FRAMES[1:])
    assert shades(nncli_json("run", model, "-i", name)) == SHADES


@pytest.mark.parametrize("name", ["film.mp4", "film.mkv", "film.avi"])
def test_each_frame_of_a_video_gets_a_row(model, name):
    run = nncli_json("run", model, "-i", write_video(name))
    assert shades(run) == pytest.approx(SHADES, abs=3)
    assert [row["start"] for row in run["rows"]] == [0, 0.5, 1]


def test_several_files_may_follow_one_input(model):
    for at, frame in enumerate(FRAMES):
        frame.save(f"{at}.png")
    assert shades(nncli_json("run", model, "-i", "0.png", "1.png", "2.png")) == SHADES


def test_an_m4a_sound_is_read_to_its_end(tmp_path):
    samples = np.float32(0.5 * np.sin(np.arange(48000) / 5) * (np.arange(48000) > 40000))
    frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
    frame.rate, frame.pts = 16000, 0
    with av.open("x.m4a", "w") as container:
        stream = container.add_stream("aac", rate=16000, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    nncli("run", write_identity(tmp_path, "float[1, t]"), "-i", "x.m4a", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0, 41000:47000], samples[41000:47000], atol=0.1)


def test_a_damaged_video_is_named(model):
    Path("cut.mp4").write_bytes(Path(write_video("film.mp4")).read_bytes()[:60])
    assert "the video 'cut.mp4'" in refusal("run", model, "-i", "cut.mp4")


def test_a_playlist_opens_no_other_file(model):
    Path("list.mp4").write_text(f"ffconcat version 1.0\nfile {write_video('film.mp4')}\n")
    assert "list.mp4" in refusal("run", model, "-i", "list.mp4")


def test_without_pyav_the_extra_is_named(model, monkeypatch):
    write_video("film.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    assert "`media` extra" in refusal("run", model, "-i", "film.mp4")
