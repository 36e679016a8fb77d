"""The commands and the Python examples in the README and in docs/."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from nncli.cli import main
from support.commands import DIGITS_ONNX, ROOT, nncli

PAGES = {
    path.name: path.read_text("utf-8")
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
}
COMMAND_PAGES = [
    f"{name}.md" for name in ("cli", "inputs", "run", "inspect", "evaluate", "extract", "tasks")
]
# A test cannot install packages, run the tests, or have the machine to itself.
NOT_RUN = ("pip ", "pytest ", "python benchmarks/")


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", PAGES[page], re.M | re.S)


def commands(page):
    """Each with its exit code, which a comment gives if it is not 0."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        command, _, comment = line.partition("  # ")
        for part in command.split(" && "):
            if part and not part.startswith(("#", *NOT_RUN)):
                yield part, int(comment.startswith("exits with 1"))


@pytest.fixture(autouse=True)
def as_in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(ROOT / "models")
    (tmp_path / "model.onnx").symlink_to(DIGITS_ONNX)
    (tmp_path / "docs").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))])
def test_the_commands_work(page):
    """In order, since one may read what another wrote."""
    for command, code in commands(page):
        if command.startswith("nncli ") and not re.search("[|>$]", command):
            assert nncli(*shlex.split(command)[1:], code=code).output, command
        else:
            shell = ["bash", "-o", "pipefail", "-c", command]
            done = subprocess.run(shell, capture_output=True, text=True)
            assert done.returncode == code, (command, done.stderr)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_work(page, capsys):
    """One without imports is an excerpt. A comment after `print` is what it prints."""
    for code in blocks(page, "python"):
        compiled = compile(code, page, "exec")
        if code.startswith(("import ", "from ")):
            exec(compiled, {})
            promised = re.findall(r"print\(.*# (.*)", code)
            printed = capsys.readouterr().out.splitlines()
            assert printed == promised or (printed and not promised)


def test_the_readme_shows_what_its_command_prints():
    command, _ = next(commands("README.md"))
    shown = blocks("README.md", "text")[0].removesuffix("...\n")
    assert nncli(*shlex.split(command)[1:]).stdout.startswith(shown)


def test_every_option_is_in_the_manual_and_no_other():
    context = click.Context(main)
    found = [main.get_command(context, name) for name in main.list_commands(context)]
    options = [one for command in found for one in command.params if isinstance(one, click.Option)]
    flags = {flag for option in options for flag in option.opts}
    assert flags <= set(re.findall("`(-[a-z-]+)", "".join(PAGES.values())))
    mentioned = set(re.findall("(?<![-a-z])--[a-z][a-z-]*", "".join(map(PAGES.get, COMMAND_PAGES))))
    assert mentioned <= {*flags, "--help", "--version"}
