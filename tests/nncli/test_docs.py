"""Checks the README and the manual against the program, so that neither can drift from it.

Each page's examples run in order in one folder, since one may read what another wrote.
docs/development/testing.md describes the comments that mark a block as special.
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click
import pytest

from nncli.cli import main
from support.commands import ROOT, nncli

PATHS = sorted([*ROOT.glob("*.md"), *ROOT.glob("models/*.md"), *ROOT.glob("docs/**/*.md")])
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in PATHS}
MANUAL = [page for page in PAGES if page == "README.md" or page.startswith("docs/")]
# The other pages also name the options of other programs.
OPTION_PAGES = [
    f"docs/reference/{name}.md"
    for name in ("cli", "inputs", "run", "serve", "commands", "quantize")
]

BLOCK = re.compile(r"(?:^<!-- test: ([^\n]*) -->\n)?^```(\w*)\n(.*?)^```", re.M | re.S)
NUMBERS_VARY, DOWNLOADS, NOT_RUN = "numbers vary", "downloads a model", "not run, since "
# A test cannot install packages, run the tests, or have the machine to itself.
NEVER_RUN = ("apt-get ", "pip ", "pytest ", "python benchmarks/")


@dataclass(frozen=True)
class Example:
    """An example is one command of a shell block, with the lines that the page shows under it."""

    command: str
    exit_code: int
    shown: list[str]
    mark: str

    @property
    def runs(self) -> bool:
        if self.mark == DOWNLOADS and not os.environ.get("NNCLI_TEST_DOWNLOADS"):
            return False
        return not self.mark.startswith(NOT_RUN) and not self.command.startswith(NEVER_RUN)


def examples(page: str) -> Iterator[Example]:
    for mark, language, text in BLOCK.findall(PAGES[page]):
        assert mark in ("", NUMBERS_VARY, DOWNLOADS) or mark.startswith(NOT_RUN), (page, mark)
        text = text.replace("\\\n", " ")
        if language == "console":
            entries = re.split(r"^\$ ", text, flags=re.M)[1:]
        elif language == "sh":
            entries = [line for line in text.splitlines() if line and not line.startswith("#")]
        else:
            continue
        for entry in entries:
            line, *shown = entry.splitlines()
            line, _, comment = line.partition("  # ")
            *earlier, last = line.split(" && ")
            yield from (Example(command, 0, [], mark) for command in earlier)
            yield Example(last, int(comment == "exits with 1"), shown, mark)


def python_blocks(page: str) -> list[str]:
    return [text for _, language, text in BLOCK.findall(PAGES[page]) if language == "python"]


def stdout_of(example: Example) -> str:
    """Run a plain nncli command in this process, which is quick, and any other in a shell."""
    command = example.command
    if re.fullmatch(r"nncli (?!exec )[^|>$]*", command):
        return nncli(*shlex.split(command)[1:], code=example.exit_code).stdout
    done = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True)
    assert done.returncode == example.exit_code, (command, done.stderr)
    return done.stdout


def matches(shown: list[str], printed: str, numbers_vary: bool) -> bool:
    """Return whether the printed text has the shown lines, where `...` stands for any lines."""

    def normalized(line: str) -> str:
        if numbers_vary:  # The bars and the columns' widths follow the numbers.
            line = " ".join(re.sub(r"\b\d+(\.\d+)?\b|[─▏▎▍▌▋▊▉█]", "", line).split())
        return line.rstrip() + "\n"

    parts = ("(?:.*\n)*" if line == "..." else re.escape(normalized(line)) for line in shown)
    return bool(re.fullmatch("".join(parts), "".join(map(normalized, printed.splitlines()))))


def prose(page: str) -> str:
    return BLOCK.sub("", PAGES[page])


def anchors(page: str) -> set[str]:
    """Return the anchors that GitHub gives to the page's headings."""
    headings = re.findall("^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page: str) -> Iterator[tuple[Path, str]]:
    """Yield the file and the anchor of each link that stays within the project."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub("`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            path = (ROOT / page).parent / file if file else ROOT / page
            yield Path(os.path.normpath(path)), anchor


def flags_by_command() -> dict[str, set[str]]:
    context = click.Context(main)
    flags = {}
    for name in main.list_commands(context):
        parameters = main.get_command(context, name).params
        options = [one for one in parameters if isinstance(one, click.Option)]
        flags[name] = {flag for option in options for flag in option.opts}
    return flags


def long_flags(text: str) -> set[str]:
    return set(re.findall("(?<![-a-z])--[a-z][a-z-]*", text)) - {"--help", "--version"}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Work in a folder with the sample models, and each script that the manual names in a block."""
    (tmp_path / "models").symlink_to(ROOT / "models")
    (tmp_path / "docs").mkdir()
    for code in (code for page in MANUAL for code in python_blocks(page)):
        if name := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / name[1]).write_text(code, "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize("page", [p for p in MANUAL if any(one.runs for one in examples(p))])
def test_the_commands_work_and_print_what_is_shown(page, checkout):
    for example in examples(page):
        if example.runs:
            printed = stdout_of(example)
            if example.shown:
                numbers_vary = example.mark == NUMBERS_VARY
                assert matches(example.shown, printed, numbers_vary), (example.command, printed)


@pytest.mark.parametrize(
    ("shown", "numbers_vary", "expected"),
    [
        (["conv1  0.5", "..."], False, True),
        (["conv1  0.5"], False, False),
        (["conv1  0.6", "..."], False, False),
        (["conv1 10.6", "..."], True, True),
        (["conv2  0.5", "..."], True, False),
    ],
)
def test_shown_output_must_match(shown, numbers_vary, expected):
    assert matches(shown, "conv1  0.5\npool1  0.1\n", numbers_vary) == expected


@pytest.mark.parametrize("page", [page for page in MANUAL if python_blocks(page)])
def test_the_python_examples_work(page, checkout, capsys):
    """A block without imports is an excerpt. A comment after `print` is what it prints."""
    for code in python_blocks(page):
        compiled = compile(code, page, "exec")
        if re.match(r"(# .*\n)?(import|from) ", code):
            exec(compiled, {})
            promised = re.findall(r"print\(.*# (.*)", code)
            assert capsys.readouterr().out.splitlines() == promised


def test_the_examples_that_do_not_run_use_real_options():
    flags = flags_by_command()
    for example in (example for page in MANUAL for example in examples(page)):
        if not example.runs and example.command.startswith("nncli "):
            assert long_flags(example.command) <= flags[example.command.split()[1]], example


def test_every_option_is_in_the_manual_and_no_other():
    flags = set().union(*flags_by_command().values())
    assert flags <= set(re.findall("`(-[a-z-]+)", "".join(PAGES[page] for page in MANUAL)))
    assert long_flags("".join(PAGES[page] for page in OPTION_PAGES)) <= flags


@pytest.mark.parametrize("page", PAGES)
def test_the_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists()
        or (anchor and anchor not in anchors(path.relative_to(ROOT).as_posix()))
    ]
    assert not broken


def test_the_start_page_links_to_every_page():
    linked = {path for path, _ in links("docs/README.md")}
    assert {ROOT / page for page in MANUAL if not page.endswith("README.md")} <= linked
