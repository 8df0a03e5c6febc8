"""What a report was made from, and with which options."""

import dataclasses
import os
from collections.abc import Collection, Set
from typing import Any, NamedTuple

from mlnb.evaluation.measures.ranks import PROPENSITY
from mlnb.io.corpus import Corpus
from mlnb.io.urls import redacted

_LABELS_NAMED = 5


class Origin(NamedTuple):
    """The arguments of `evaluate`."""

    model: Any
    # None if labels were given beside them, since strings are then texts, not paths.
    documents: Any
    against: Any
    options: dict[str, Any]

    def files(self) -> list[str]:
        """The paths of the documents, as far as they are known."""
        given = self.documents if isinstance(self.documents, list | tuple) else [self.documents]
        sources = [each for each in given if isinstance(each, Corpus | str | os.PathLike)]
        return [
            path
            for each in sources
            for path in (each.paths if isinstance(each, Corpus) else [os.fspath(each)])
        ]

    def inputs(self) -> list[str]:
        """Those, and the other files that are read."""
        others = self.model, self.against, self.options.get("only"), self.options.get("exclude")
        return self.files() + [os.fspath(each) for each in others if isinstance(each, str | os.PathLike)]

    def title(self) -> str:
        model, files = _file_name(self.model) or "A model", ", ".join(map(_file_name, self.files()))
        return f"{model} on {files}" if files else f"{model}, evaluated"

    def other_model(self) -> str:
        return _file_name(self.against) or "another model"

    def given_options(self) -> list[str]:
        """Each option that is not at its default, as NAME=VALUE. The number of threads changes nothing."""
        options, defaults = dict(self.options), {"propensity": PROPENSITY}
        options.pop("threads", None)
        if isinstance(self.documents, Corpus):
            options |= vars(dataclasses.replace(self.documents, table=None))
            defaults |= dataclasses.asdict(Corpus(self.documents.paths))
        if self.against is not None:
            options["against"] = self.other_model()
        return [
            f"{name}={_shown(value)}"
            for name, value in options.items()
            if value is not None and (name not in defaults or _shown(value) != _shown(defaults[name]))
        ]


def _file_name(path: Any) -> str:
    """Without its folders, since a report is passed on. Empty for what is no path."""
    if not isinstance(path, str | os.PathLike):
        return ""
    return "standard input" if path == "-" else os.path.basename(redacted(os.fspath(path)).rstrip("/"))


def _shown(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return _file_name(value)
    if isinstance(value, str) or not isinstance(value, Collection):
        return str(value)
    if len(value) > _LABELS_NAMED:
        return f"{len(value):,} values"
    return ", ".join(sorted(map(str, value)) if isinstance(value, Set) else map(str, value))
