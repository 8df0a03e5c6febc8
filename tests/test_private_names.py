"""No package of the source, and no test, imports, reads or patches a name that another keeps private."""

import ast
import contextlib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE, TESTS = ROOT / "src" / "mlnb", ROOT / "tests"
# The standard library documents these.
DOCUMENTED = {"_asdict", "_exit", "_field_defaults", "_fields", "_getframe", "_make", "_replace"}
# The functions that take a name as a string, with those of `mock.patch`.
TAKING_NAMES = {"getattr", "setattr", "hasattr", "delattr", "patch", "object", "dict", "import_module"}


def is_private(name):
    return name.startswith("_") and name != "_" and not name.endswith("__") and name not in DOCUMENTED


def names_defined(tree):
    """Of functions, classes and variables, and the attributes that objects give themselves."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def names_reached(node):
    """What one node imports, reads from another object, or names to a function such as `setattr`."""
    match node:
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases):
            return [f"{module}.{alias.name}" for alias in aliases]
        case ast.Attribute(ast.Name("self" | "cls") | ast.Call(ast.Name("super"))):
            return []
        case ast.Attribute(_, name):
            return [name]
        case ast.Call(ast.Name(function) | ast.Attribute(_, function), arguments) if function in TAKING_NAMES:
            return [each.value for each in arguments[:2] if isinstance(getattr(each, "value", None), str)]
        case ast.Constant(str(script)) if "import " in script:
            with contextlib.suppress(SyntaxError, ValueError):
                return [name for inner in ast.walk(ast.parse(script)) for name in names_reached(inner)]
    return []


def private_uses(tree):
    """The line and the name of each."""
    uses = ((node, dotted) for node in ast.walk(tree) for dotted in names_reached(node))
    return sorted(
        {(node.lineno, name) for node, dotted in uses for name in dotted.split(".") if is_private(name)}
    )


def intrusions(paths, package_of):
    """The uses of private names that the package does not define."""
    trees, allowed = {path: ast.parse(path.read_bytes()) for path in sorted(paths)}, defaultdict(set)
    for path, tree in trees.items():
        allowed[package_of(path)].update(names_defined(tree))
    ours = set().union(*allowed.values())
    return [
        f"{path.relative_to(ROOT)}:{line}: {name}"
        for path, tree in trees.items()
        for line, name in private_uses(tree)
        # Only jit/ may know Numba's internals.
        if name not in allowed[package_of(path)] and (name in ours or package_of(path) != "jit")
    ]


@pytest.mark.parametrize(
    "line",
    [
        "from mlnb.model import _hidden",
        "import numba._hidden.core",
        "model._hidden.pending",
        "model._hidden = 1",
        "monkeypatch.setattr(module, '_hidden', 1)",
        "mock.patch('mlnb.model._hidden', 1)",
        "run('import mlnb; mlnb.model._hidden()')",
    ],
)
def test_every_way_to_a_private_name_is_seen(line):
    assert private_uses(ast.parse(line)) == [(1, "_hidden")]


def test_an_objects_own_names_and_documented_ones_are_let_through():
    assert private_uses(ast.parse("self._own, row._replace(a=1), mlnb.__version__, print('_text')")) == []


def test_the_source_keeps_to_each_packages_own_private_names():
    found = intrusions(SOURCE.rglob("*.py"), lambda path: path.relative_to(SOURCE).parts[0])
    assert not found, "\n".join(found)


def test_the_tests_use_no_private_name():
    paths = set(TESTS.rglob("*.py")) - {Path(__file__)}
    found = intrusions(paths, lambda path: path)
    assert not found, "\n".join(found)
