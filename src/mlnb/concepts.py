"""A controlled vocabulary as it was read, and the choice among its languages."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

PREFERRED, ALTERNATIVE, HIDDEN = range(3)


class Name(NamedTuple):
    kind: int
    # From `language_tag`; empty if it is not stated.
    language: str
    text: str


@dataclass(slots=True)
class Concept:
    names: list[Name] = field(default_factory=list)
    notation: str = ""
    is_retired: bool = False
    replacements: tuple[str, ...] = ()


class VocabularyFile(NamedTuple):
    source: str
    concepts: dict[str, Concept]
    # From the broader concept to the narrower.
    links: set[tuple[str, str]]


# Cached, so that a million names share one string.
@functools.lru_cache(1024)
def language_tag(code: str) -> str:
    return code.strip().lower().replace("_", "-")


def variants_of(language: str, tags: Iterable[str]) -> list[str]:
    """The tags of the same language in any region or script, the closest first."""
    wanted = language_tag(language)
    same = (tag for tag in tags if tag and tag.partition("-")[0] == wanted.partition("-")[0])
    return sorted(same, key=lambda tag: (tag != wanted, tag))
