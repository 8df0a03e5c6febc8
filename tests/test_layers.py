"""A module imports only from its own layer and those before it."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "mlnb"
LAYERS = [
    "escaping",
    *("errors", "runtime", "settings", "documents", "predictions", "measures", "formats", "text", "counting"),
    *("index", "decoding", "ranking", "training", "storage", "model", "evaluation", "splitting", "tuning"),
    # The faces. The command line starts the others, so it comes last.
    *("sklearn", "dask", "server", "cli", "__main__"),
]
MODULES = sorted(path.relative_to(SOURCE) for path in SOURCE.rglob("*.py") if path != SOURCE / "__init__.py")


def layers_imported(source):
    """Wherever the import stands: at the top, in a function or under TYPE_CHECKING."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    # The package's public names lead to the top layers, so importing it whole counts as the last one.
    layers = {[*name.split("."), LAYERS[-1]][1] for name in names if name.split(".")[0] == "mlnb"}
    return layers - {"__version__"}


def test_every_form_of_import_is_seen():
    source = "import mlnb.text.x, numpy\nfrom mlnb import model\ndef f():\n    from mlnb.cli.app import run"
    assert layers_imported(source) == {"text", "model", "cli"}
    assert layers_imported("import mlnb") == {LAYERS[-1]}


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_a_module_imports_no_later_layer(module):
    allowed = LAYERS[: LAYERS.index(module.with_suffix("").parts[0]) + 1]
    assert layers_imported((SOURCE / module).read_text(encoding="utf-8")) - set(allowed) == set()
