"""Standard output, and text that is safe and tidy on a terminal."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, cast

from mlnb.errors import OutputError, one_line, printable


def shortened(text: str, length: int) -> str:
    start = " ".join(text[: 20 * length].split())
    return start if len(start) <= length else start[: length - 1] + "…"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows as lines of left-aligned columns."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _width(text: str) -> int:
    if text.replace("…", "").isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def file_size(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def show(text: str) -> None:
    with standard_output() as file:
        file.write(text.encode())


def show_json(value: Any) -> None:
    show(printable(json.dumps(value, ensure_ascii=False)) + "\n")


@contextlib.contextmanager
def standard_output() -> Iterator[BinaryIO]:
    """For UTF-8 results. A pipe or a file gets them byte for byte; a terminal gets no control codes."""
    if sys.stdout is None:
        raise OutputError("standard output: cannot write: it is closed")
    try:
        yield cast(BinaryIO, _Screen()) if sys.stdout.isatty() else sys.stdout.buffer
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"standard output: cannot write: {error.strerror or error}") from error


class _Screen(io.RawIOBase):
    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        text = printable(bytes(data).decode(errors="replace").replace("\r\n", "\n"))
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
        return len(data)
