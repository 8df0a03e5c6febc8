"""Saving a model, with a few lines on what it holds."""

import os
import time
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from mlnb.cli.terminal import counted, file_size
from mlnb.reporting import log, progress
from mlnb.storage.replacing import save_guard

if TYPE_CHECKING:
    from mlnb.model import Model


def save_model(
    model: "Model", path: str, started: float, guard: AbstractContextManager[None] | None = None
) -> None:
    """Save and report. `guard` is that of `update_lock`, from a caller that holds the lock already."""
    from mlnb.model import write_model

    progress("saving")
    facts = model.describe()
    write_model(model, path, guard or save_guard(path))
    sizes = ", ".join(counted(facts[f"{noun}s"], noun) for noun in ("document", "label", "word"))
    size = file_size(os.path.getsize(path) if os.path.isfile(path) else facts["bytes"])
    kind = ("slim " if facts["slim"] else "") + facts["preset"]
    log.info(f"wrote {path} ({kind}, {size}) in {time.monotonic() - started:.1f} s: {sizes}")
    if facts["pruned_counts"]:
        log.info(f"pruning dropped {facts['pruned_counts']:,} word-label counts and kept {facts['counts']:,}")
