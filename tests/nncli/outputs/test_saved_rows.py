"""Rows that version 1 of their format holds still serve `--expect`."""

import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from support.commands import DIGITS_TFLITE, SEVEN, nncli
from support.text_models import write_sentiment

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ROWS = Path(__file__).parent / "rows"
FORMS = ["jsonl", "json", "csv"]


def write_photos():
    Path("photos").mkdir()
    shutil.copy(SEVEN, "photos/a.png")
    ImageOps.flip(Image.open(SEVEN)).save("photos/b.png")
    return DIGITS_TFLITE, "-i", "photos"


def write_texts():
    Path("texts").mkdir()
    Path("texts/a.txt").write_text("good film\nbad book\n")
    Path("texts/b.txt").write_text("bad film\n")
    return write_sentiment(Path()), "-i", "texts"


@pytest.mark.parametrize("form", FORMS)
def test_rows_of_images(form):
    command = "run", *write_photos(), "--expect", ROWS / f"version_1_photos.{form}"
    nncli(*command)
    shutil.copy(SEVEN, "photos/b.png")
    nncli(*command, code=1)


@pytest.mark.parametrize("form", FORMS)
def test_rows_of_text_files(form):
    command = "run", *write_texts(), "--expect", ROWS / f"version_1_texts.{form}"
    nncli(*command)
    Path("texts/a.txt").write_text("bad film\nbad book\n")
    nncli(*command, code=1)


def test_a_csv_row_with_a_very_long_text_opens_whole():
    """Python's csv module refuses a cell of over 128 KiB by default."""
    Path("texts").mkdir()
    Path("texts/a.txt").write_text(f"good {'x' * 2**17} film\nbad book\n")
    command = "run", write_sentiment(Path()), "-i", "texts"
    nncli(*command, "-o", "rows.csv")
    assert Path("rows.csv").stat().st_size > 2**17
    nncli(*command, "--expect", "rows.csv")


def test_a_file_that_is_missing_fails_the_gate():
    command = "run", *write_photos(), "--expect", ROWS / "version_1_photos.jsonl"
    Path("photos/b.png").unlink()
    assert "b.png" in nncli(*command, code=1).stderr
