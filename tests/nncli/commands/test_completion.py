"""Test what a shell is told when the user presses Tab."""

import pytest
from click.testing import CliRunner

from nncli.cli import main


@pytest.mark.parametrize(
    ("line", "offer"),
    [
        ("ins", "plain,inspect"),
        ("run m --check", "plain,--check-finite"),
        ("run m --format jsonl", "plain,jsonl"),
        ("run m --input pho", "file,pho"),
        ("run m --draw pho", "file,pho"),
        ("cache cl", "plain,clear"),
        *[
            (f"{name} mod", "file,mod")
            for name in main.list_commands(None)
            if name not in ("backends", "cache")
        ],
    ],
)
def test_completion(line, offer):
    words = {"COMP_WORDS": f"nncli {line}", "COMP_CWORD": str(len(line.split()))}
    runner = CliRunner(env={"_NNCLI_COMPLETE": "bash_complete", **words})
    assert runner.invoke(main, prog_name="nncli").stdout.split() == [offer]
