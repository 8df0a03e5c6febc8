"""The demo's documents: the standard library's docstrings, which every machine has."""

import ast
import os
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

from mlnb.reporting import progress

# Tests, other people's packages, and folders of generated or repeated text.
_LEFT_OUT = {"encodings", "idlelib", "lib2to3", "pydoc_data", "test", "tests", "turtledemo"}
_FEWEST_WORDS = 6


def standard_library_documents() -> Iterator[tuple[str, list[str]]]:
    """Each docstring once, labelled with its package, module and class. Nothing is imported or run."""
    root = Path(sysconfig.get_path("stdlib"))
    paths, seen = list(_source_files(root)), set()
    for done, path in enumerate(paths):
        progress("reading modules", done, len(paths))
        parts = [part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"]
        for text, labels in _docstrings(_parse(path), list(dict.fromkeys([parts[0], ".".join(parts)]))):
            if len(text.split()) >= _FEWEST_WORDS and text not in seen:
                seen.add(text)
                yield text, labels


def _source_files(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if name.isidentifier() and name not in _LEFT_OUT)
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))


def _parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def _docstrings(
    node: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef, labels: list[str]
) -> Iterator[tuple[str, list[str]]]:
    if text := ast.get_docstring(node):
        yield " ".join(text.encode(errors="replace").decode().split()), labels
    for child in node.body:
        if isinstance(child, ast.ClassDef) and isinstance(node, ast.Module):
            yield from _docstrings(child, [*labels, f"{labels[-1]}.{child.name}"])
        elif isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _docstrings(child, labels)
