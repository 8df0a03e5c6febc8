"""A model file's history, as its users see it: taking changes back."""

import contextlib

from mlnb.errors import ModelError, UsageError
from mlnb.files import FilePath
from mlnb.model.model import Model
from mlnb.storage.history import Selection
from mlnb.storage.journal import read_journal
from mlnb.storage.model_file import read_model_file, update_lock
from mlnb.storage.reading import read_state
from mlnb.update.history.model_files import followed, has_history, open_to_teach, with_history
from mlnb.update.history.replay import caught_up
from mlnb.update.history.revert import Outcome, enter_reverts
from mlnb.update.rebuild import is_rebuild_due, rebuild
from mlnb.update.store import why_uncorrectable


def revert_changes(
    path: FilePath, chosen: Selection, user: str, dry_run: bool, threads: int
) -> list[Outcome]:
    """Take back the chosen changes, in the name of `user`. The outcomes are newest first."""
    if not has_history(path):
        raise UsageError(f"{path}: this model has no history, so there is nothing to revert")
    with update_lock(path):
        journal, (content, origin) = read_journal(path), read_model_file(path)
        state = read_state(content, str(path))
        if (reason := why_uncorrectable(state)) is not None:
            raise ModelError(f"{path}: {reason}")
        state = with_history(state, path, origin.checksum, journal, threads)
        history = open_to_teach(state, path, origin.checksum, journal)
        with contextlib.closing(history), history.writing(keeps=not dry_run):
            state = followed(state, history, origin.checksum)
            mark, changes = state.history_marks[history.id], list(history.changes(chosen))
            if missing := set(chosen.numbers or ()).difference(each.number for each in changes):
                raise UsageError(f"{history.path}: there is no change {min(missing)} among those chosen")
            outcomes = enter_reverts(state, history, mark, changes, user)
            state = caught_up(state, history, mark)
        if not dry_run and any(each.reverter for each in outcomes):
            Model(rebuild(state, threads) if is_rebuild_due(state) else state, origin, threads).save(path)
    return outcomes
