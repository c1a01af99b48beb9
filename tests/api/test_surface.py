"""The public surface, which is kept from release to release. docs/reference.md has the operators.

public_surface.txt lists each module's `__all__`, and each class's members beyond those of its
public bases. A class marked + has further members, which are the engine's own.
"""

import ast
import functools
import inspect
import re
import textwrap
from types import ModuleType

from support import ROOT

import minigraph as mx
from minigraph.graph.registry import OPERATORS


def surface():
    modules, classes = {}, {}
    waiting = [("mx", mx)]
    for path, module in waiting:
        if module in modules.values():  # mx.nd is mx.ndarray
            continue
        modules[path] = module
        for name in module.__all__:
            value = getattr(module, name)
            if isinstance(value, ModuleType):
                waiting.append((f"{path}.{name}", value))
            elif isinstance(value, type) and is_ours(value):
                classes.setdefault(value, f"{path}.{name}")
    found = {path: set(module.__all__) - operators(module) for path, module in modules.items()}
    for klass, path in classes.items():
        inherited = (members(base) for base in klass.__mro__[1:] if base in classes)
        found[path] = members(klass).difference(*inherited)
    return {path: names for path, names in found.items() if names or path not in modules}


def is_ours(klass):
    return klass.__module__.startswith("minigraph")


def operators(module):
    names = {re.sub("^_(contrib|image|linalg|random)_", "", name) for name in OPERATORS}
    return (names | set(OPERATORS)) - set(vars(module))


def members(klass):
    names = set().union(*map(own_members, filter(is_ours, klass.__mro__)))
    return {name for name in names if not name.startswith("_")}


@functools.cache
def own_members(klass):
    """With the attributes that its methods set."""
    names = {*vars(klass), *inspect.get_annotations(klass)}
    try:
        source = textwrap.dedent(inspect.getsource(klass))
    except OSError:  # it was made from a row of a table
        return names
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store:
            names.update([node.attr] if ast.unparse(node.value) == "self" else [])
    return names


def test_the_public_surface_is_the_listed_one():
    found, listed = surface(), {}
    text = (ROOT / "tests/public_surface.txt").read_text()
    for path, more, names in re.findall(r"^(\S+?)(\+?):(.*(?:\n .*)*)", text, re.MULTILINE):
        listed[path] = set(names.split())
        if more:
            found[path] &= listed[path]
    assert found == listed
    assert dir(mx) == mx.__all__
