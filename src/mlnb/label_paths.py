"""Labels that are paths, such as `Home > Seats`: their spelling, their names and their hierarchy."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from mlnb.errors import DataError, quoted
from mlnb.records import Documents
from mlnb.strings import Strings

# Each step's node repeats the steps before it, so a path costs the square of its length.
MOST_STEPS = 100
_TARGET = re.compile(r"[^=\s][^=]*=(?=\S)")


def steps_of(path: str, separator: str) -> list[str]:
    """The path's parts, from the root. A target's `column=` belongs to the first.

    >>> steps_of("shelf=/home/seats", "/"), steps_of("wait=>5 days", ">")
    (['shelf=home', 'seats'], ['wait=>5 days'])
    """
    target = _TARGET.match(path)
    start = target[0] if target and "=" not in separator and separator not in target[0] else ""
    steps = [step for part in path[len(start) :].split(separator) if (step := part.strip())]
    if start:
        steps = [start + steps[0], *steps[1:]] if len(steps) > 1 else [path]
    if len(steps) > MOST_STEPS:
        raise DataError(f"the label {quoted(path)} is a path of more than {MOST_STEPS} steps")
    return steps or [path]


def path_of(steps: Iterable[str], separator: str) -> str:
    """Spaces stand around an arrow, and around another separator only if it was given with them."""
    mark = separator.strip()
    return (f" {mark} " if mark.endswith((">", "»", "›", "→")) else separator).join(steps)


def canonical_path(path: str, separator: str | None) -> str:
    """The path in its one spelling. Without a separator, labels are no paths and stay as they are.

    >>> canonical_path("Home>Seats  > Stools", ">"), canonical_path("/home / seats/", "/")
    ('Home > Seats > Stools', 'home/seats')
    """
    return path_of(steps_of(path, separator), separator) if separator else path


def with_canonical_paths(batch: Documents, separator: str | None) -> Documents:
    if not separator:
        return batch
    labels = list(batch.labels)
    paths = {label: canonical_path(label, separator) for label in set(labels)}
    return replace(batch, labels=Strings.of(map(paths.__getitem__, labels)))


def last_step(path: str, separator: str) -> str:
    """The path's name. A root has none, and is its own name like any other label."""
    *above, last = steps_of(path, separator)
    # A tab would make it two names.
    return last.replace("\t", " ") if above else ""


def with_last_steps(labels: Strings, names: Strings | None, separator: str) -> Strings:
    """Each label's given names, or else the last step of its path."""
    given = Strings.blank(len(labels)) if names is None else names
    return Strings.of(own or last_step(label, separator) for label, own in zip(labels, given, strict=True))


def nodes_of(path: str, separator: str) -> list[str]:
    """The paths of the root and of each node down to this one."""
    steps = steps_of(path, separator)
    return [path_of(steps[:depth], separator) for depth in range(1, len(steps) + 1)]


def path_edges(
    labels: Iterable[str], separator: str, given: Sequence[tuple[str, str]] = ()
) -> set[tuple[str, str]]:
    """The (parent, child) pairs that the labels spell, and those `given`.

    A label that is only the last step of given paths is put in their places.
    """
    labels = set(labels)
    edges = {edge for label in labels for edge in pairwise(nodes_of(label, separator))}.union(given)
    parents, nodes = {parent for parent, _ in edges}, {node for edge in edges for node in edge}
    for parent, child in given:
        if (name := last_step(child, separator)) in labels and name not in nodes:
            edges.add((child if child in parents else parent, name))
    return edges
