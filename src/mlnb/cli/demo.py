"""`mlnb demo`. Its documents are the standard library's docstrings, which every machine has."""

import ast
import json
import os
import shlex
import sysconfig
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

import click

from mlnb.cli import options
from mlnb.cli.messages import clear_progress
from mlnb.cli.outputs import check_model_target
from mlnb.cli.terminal import show
from mlnb.errors import DataError, one_line
from mlnb.io.outputs import DEMO_DOCUMENTS, check_output, make_folder, write_output
from mlnb.reporting import progress

_SENTENCES = (
    "Wait for a coroutine to finish on the event loop, or cancel the task after a timeout",
    "Send a log record to a file handler that rotates at midnight",
    "Extract every member of a compressed tar archive",
    "Parse the headers of a MIME message and decode its payload",
)
_ONE_IN = 6
_FEWEST_DOCUMENTS = 100
# Tests, other people's packages, and folders of generated or repeated text.
_LEFT_OUT = {"encodings", "idlelib", "lib2to3", "pydoc_data", "test", "tests", "turtledemo"}
_FEWEST_WORDS = 6


@click.command()
@click.option("--dir", "folder", metavar="DIR", default="mlnb-demo", help="Where to write the demo's files.")
@options.force
@options.threads
@options.quiet
def demo(folder: str, force: bool, threads: int | None) -> None:
    """Train and try a model on Python's own docstrings.

    Each docstring of the installed standard library is labelled with its package, module and class. The
    demo prints every command that it runs, so that you can repeat it on your own files.
    """
    train, test, model = (make_folder(folder) / name for name in ("train.jsonl", "test.jsonl", "demo.mlnb"))
    for path in (train, test):
        check_output(path, DEMO_DOCUMENTS, force=force)
    check_model_target(str(model), [], force)
    _write_documents(train, test)
    flags = [] if threads is None else ["--threads", str(threads)]
    _run("train", str(train), "-o", str(model), *flags, *(["--force"] if force else []))
    _run("evaluate", str(model), str(test), *flags)
    for sentence in _SENTENCES[:-1]:
        _run("predict", str(model), "--to", "table", "--text", sentence)
    _run("predict", str(model), "--to", "table", "--explain", "--text", _SENTENCES[-1])


def _write_documents(train: Path, test: Path) -> None:

    lines: dict[Path, list[str]] = {train: [], test: []}
    for number, (text, labels) in enumerate(_standard_library_documents(), 1):
        row = {"id": f"docstring-{number}", "text": text, "labels": labels}
        lines[train if zlib.crc32(text.encode()) % _ONE_IN else test].append(json.dumps(row) + "\n")
    if len(lines[train]) < _FEWEST_DOCUMENTS:
        raise DataError("the demo reads the standard library's source files, and this Python has too few")
    clear_progress()
    show(
        "The documents are docstrings of Python's standard library, labelled by package, module and class.\n"
    )
    for path, rows in lines.items():
        with write_output(path, DEMO_DOCUMENTS) as file:
            file.write("".join(rows).encode())
        show(f"  {one_line(str(path))}: {len(rows):,} documents\n")
    show(f"A row looks like this:\n  {min(lines[train], key=lambda row: abs(len(row) - 130))}")


def _run(*arguments: str) -> None:
    clear_progress()
    show(f"\n$ mlnb {one_line(shlex.join(arguments))}\n")
    app = click.get_current_context().find_root().command
    with app.make_context("mlnb", list(arguments)) as context:
        app.invoke(context)


def _standard_library_documents() -> Iterator[tuple[str, list[str]]]:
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
