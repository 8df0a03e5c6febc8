"""From what the user names to training, development and evaluation documents."""

from pathlib import Path
from typing import NamedTuple

import mlnb
from mlnb.io.batches import batches
from mlnb.training.splitter import part_paths, split_file


class DataSet(NamedTuple):
    name: str
    # Before any split.
    whole: Path
    train: Path
    # Lists of batches, by column heading. The first are the development documents.
    judged: dict[str, list]
    hierarchy: Path | None

    @property
    def dev(self):
        return next(iter(self.judged.values()))


def open_set(path: Path, work: Path, most_documents: int | None = None) -> DataSet:
    """A labelled file, or a folder with train.* and maybe dev.*, test.* and a hierarchy.

    Without dev.* the training file gets the paper's dry-run split.
    """
    if path.is_dir():
        whole, dev, test, hierarchy = (
            min(path.glob(pattern), default=None) for pattern in ("train.*", "dev.*", "test.*", "*[hH]ier*")
        )
        if whole is None:
            raise mlnb.UsageError(f"{path}: there is no train.* in this folder")
    else:
        whole, dev, test, hierarchy = path, None, None, None
    train, files = whole, {"dev": dev}
    if dev is None:
        (folder := work / path.name).mkdir(parents=True, exist_ok=True)
        parts = part_paths(str(whole), str(folder))
        split_file(mlnb.read(whole), parts, None, None, 0)
        train, files = Path(parts[0]), {"dry_dev": parts[1], "dry_eval": parts[2]}
    judged = {column: list(batches(file, purpose="evaluate")) for column, file in files.items()}
    if test is not None and _is_labelled(tested := list(batches(test, purpose="evaluate"))):
        judged["test"] = tested
    if most_documents:
        judged = {column: first_documents(own, most_documents) for column, own in judged.items()}
    return DataSet(path.name, whole, train, judged, hierarchy)


def _is_labelled(documents) -> bool:
    """A challenge's test file has one placeholder for all labels."""
    return len({label for batch in documents for label in batch.labels}) > 1


def first_documents(documents, count: int) -> list:
    taken = []
    for batch in documents:
        if count > 0:
            taken.append(batch.slice(0, count))
        count -= len(batch)
    return taken
