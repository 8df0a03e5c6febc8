"""The data folder: a folder per set, with train, dev and test as `text<TAB>label label`, gzipped.

A set of records has those three as compressed JSON Lines instead.
"""

import gzip
import shutil
from pathlib import Path
from typing import Any, NamedTuple

PARTS = ("train", "dev", "test")


class RecordSet(NamedTuple):
    # The keywords of `mlnb.read` that give each column its role.
    columns: dict[str, Any]
    # The set whose label names it has.
    names_from: str | None = None


_ASPECTS = "ac air_panas bau general kebersihan linen service sunrise_meal tv wifi"
RECORD_SETS = {
    "hoasa": RecordSet({"text_column": "text", "target_column": _ASPECTS.split()}),
    "sip-tickets": RecordSet(
        {
            "text_column": "summary",
            "field_column": ["reporter", "project", "component", "priority", "hours_estimate"],
            "time_column": "date",
            "target_column": ["category", "subcategory"],
        }
    ),
    "tib-records": RecordSet(
        {
            "text_column": ["title", "abstract"],
            "label_column": "labels",
            "field_column": [
                "creators",
                "contributors",
                "publisher",
                "series",
                "collection",
                "type",
                "language",
            ],
        },
        names_from="tib-sid",
    ),
}


def available_sets(data: Path) -> list[str]:
    """Smallest first, so that a long run gives figures early."""
    complete = [
        folder for folder in data.iterdir() if all((folder / f"{part}.tsv.gz").is_file() for part in PARTS)
    ]
    return [folder.name for folder in sorted(complete, key=lambda f: (f / "train.tsv.gz").stat().st_size)]


def available_record_sets(data: Path) -> list[str]:
    return [name for name in RECORD_SETS if all(any((data / name).glob(f"{part}.jsonl*")) for part in PARTS)]


def records_of(source: Path, part: str) -> Path:
    return next(source.glob(f"{part}.jsonl*"))


def further_tests(source: Path) -> list[str]:
    """The names of a set's other test files, such as `test-typos`."""
    return sorted(path.name.removesuffix(".tsv.gz") for path in source.glob("test-*.tsv.gz"))


def unpack(source: Path, work: Path) -> Path:
    """A folder of plain .tsv files, so that no system is timed on decompression."""
    folder = work / "data" / source.name
    folder.mkdir(parents=True, exist_ok=True)
    for part in (*PARTS, *further_tests(source)):
        partial = folder / f"{part}.partial"
        with gzip.open(source / f"{part}.tsv.gz") as packed, open(partial, "wb") as plain:
            shutil.copyfileobj(packed, plain)
        partial.replace(folder / f"{part}.tsv")
    return folder


def label_names_of(source: Path) -> Path | None:
    names = source / "labels.tsv"
    return names if names.is_file() else None


def unlabelled_of(folder: Path) -> str:
    """The setting for an unpacked set, where a row without labels always means that none applies."""
    with open(folder / "train.tsv", "rb") as file:
        return "negative" if any(line.endswith(b"\t\n") for line in file) else "auto"


def read_rows(path: Path | str) -> tuple[list[str], list[list[str]]]:
    with open(path, encoding="utf-8", newline="\n") as file:
        rows = [line.split("\t") for line in file]
    return [text for text, _ in rows], [labels.split() for _, labels in rows]


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
