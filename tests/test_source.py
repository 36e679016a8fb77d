"""The source keeps the conventions that let a newcomer search it and read it."""

import ast
from collections import defaultdict

import pytest

from support.commands import ROOT


@pytest.fixture(scope="module")
def modules():
    paths = (path for top in ("nncli", "parsers", "runtime") for path in (ROOT / top).rglob("*.py"))
    return {path: ast.parse(path.read_text("utf-8")) for path in {p.resolve() for p in paths}}


def test_no_class_name_is_used_twice(modules):
    homes = defaultdict(list)
    for path, tree in modules.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(path.name)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_every_module_says_what_it_is_for(modules):
    assert [path for path, tree in modules.items() if not ast.get_docstring(tree)] == []
