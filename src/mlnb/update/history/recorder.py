"""Keeps the lessons of `Model.update` until the model is saved."""

import getpass
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from mlnb.corrections import Correction, RecordKeys, corrections_in
from mlnb.errors import UsageError
from mlnb.predictions import PredictionBatch
from mlnb.records import Documents
from mlnb.state import ModelState
from mlnb.update.edit import Changes, Edit
from mlnb.update.history.lessons import Lesson, Suggested, added_by, erased_by, lesson_of, suggestions_in
from mlnb.update.history.model_files import owing, records_remembered, with_returns

USER_CHARACTERS = 100


class Lessons(NamedTuple):
    """The file with a history that a model came from, if any, and its lessons since."""

    path: str | None = None
    unsaved: tuple[Lesson, ...] = ()


NO_LESSONS = Lessons()


def user_or_login(user: object) -> str:
    """The name under which a change is entered."""
    if user is None:
        try:
            return getpass.getuser()
        except (KeyError, OSError):
            # A container's user may have no name.
            return ""
    if not (isinstance(user, str) and user.isprintable() and len(user) <= USER_CHARACTERS):
        raise UsageError(
            f"a user is a name of up to {USER_CHARACTERS} printable characters, not {user!r:.80}"
        )
    return user.strip()


class Recorder:
    """Watches one update. It keeps nothing unless there is a user, a history or an earlier lesson."""

    def __init__(
        self, lessons: Lessons, user: object, predict: Callable[[Documents], PredictionBatch]
    ) -> None:
        self._lessons, self._predict = lessons, predict
        self._user = None if user is None and lessons == NO_LESSONS else user_or_login(user)
        self._documents, self._suggested = list[Correction](), list[Suggested]()
        self._records = dict[str, RecordKeys]()

    def remembered(self, ids: Sequence[str]) -> dict[str, RecordKeys]:
        """Those of these ids that the history has a text for. They will be erased."""
        if self._lessons.path is not None:
            self._records = records_remembered(self._lessons.path, ids)
        return self._records

    def watching(self, edit: Edit) -> Edit:
        if self._user is None or not edit.replaces:
            return edit
        return edit._replace(batches=self._noted(edit.batches or ()))

    def _noted(self, batches: Iterable[Documents]) -> Iterator[Documents]:
        for batch in batches:
            self._documents += corrections_in(batch)
            self._suggested += suggestions_in(self._predict(batch))
            yield batch

    def finish(self, before: ModelState, after: ModelState, changes: Changes) -> tuple[ModelState, Lessons]:
        if after.history_marks:
            after = owing(after, [*erased_by(changes, before), *self._records.values()])
            if self._lessons.path is not None and not self._documents and (added := added_by(changes)):
                after = with_returns(after, self._lessons.path, added)
        if self._user is None or not (
            self._documents or added_by(changes) or changes.forgotten or self._records or changes.relabelled
        ):
            return after, self._lessons
        lesson = lesson_of(
            before, after, changes, self._documents, self._suggested, self._user, self._records.values()
        )
        return after, self._lessons._replace(unsaved=(*self._lessons.unsaved, lesson))
