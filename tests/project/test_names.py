"""A class name stands for one thing in the whole package, so that a search finds it."""

import ast
from collections import Counter

from tests.support.programs import ROOT


def test_no_class_name_is_defined_twice():
    trees = (ast.parse(path.read_bytes()) for path in (ROOT / "webhook").rglob("*.py"))
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert names
    assert [name for name, count in names.items() if count > 1] == []
