"""Saves the digits that the sample models were not trained on: `python save_digits.py FOLDER`."""

import sys
from pathlib import Path

from make_digits import LABELS, held_out

for number, (image, digit) in enumerate(zip(*held_out(), strict=True)):
    folder = Path(sys.argv[1], LABELS[digit])
    folder.mkdir(parents=True, exist_ok=True)
    image.save(folder / f"{number}.png")
