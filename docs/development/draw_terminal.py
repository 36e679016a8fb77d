"""Draws a command's output as an SVG picture: COMMAND | python draw_terminal.py 'COMMAND'."""

import html
import re
import sys

CELL, LINE, MARGIN = 8, 18, 18
BLOCKS = " ▏▎▍▌▋▊▉█"


def draw(word: str, x: int, y: int, colour: str) -> str:
    """Bars and rules are shapes, and each word is placed, so that any font lines up."""
    if word[0] in BLOCKS:
        width = sum(map(BLOCKS.index, word)) * CELL / 8
        return f'<rect x="{x}" y="{y - 11}" width="{width}" height="12" fill="#58a6ff"/>'
    width = len(word) * CELL
    if word[0] == "─":
        return f'<path d="M{x} {y - 5}h{width}" stroke="#484f58"/>'
    return f'<text x="{x}" y="{y}" textLength="{width}" fill="{colour}">{html.escape(word)}</text>'


def main() -> None:
    lines = [f"$ {sys.argv[1]}", *sys.stdin.read().splitlines()]
    width, height = max(map(len, lines)) * CELL + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    size = f'width="{width}" height="{height}"'
    font = 'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="13.3"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}" {font}>')
    print(f'<rect {size} rx="8" fill="#0d1117"/>')
    for row, line in enumerate(lines):
        y, colour = MARGIN + row * LINE + 13, "#e6edf3" if row else "#7ee787"
        words = re.finditer(r"\S+( \w\S*)*" if row else r".+", line)
        print(*(draw(word[0], MARGIN + word.start() * CELL, y, colour) for word in words), sep="")
    print("</svg>")


if __name__ == "__main__":
    main()
