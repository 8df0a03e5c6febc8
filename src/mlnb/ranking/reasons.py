"""What sources tell an explanation."""

from dataclasses import dataclass, field


@dataclass
class Reasons:
    """What speaks for one candidate."""

    # Pairs of the id of one of the text's words and its weight, and of a stored document and its similarity.
    words: list[tuple[int, float]] = field(default_factory=list)
    neighbours: list[tuple[int, float]] = field(default_factory=list)
    # By word id, the keys of the text's unknown words (or word pairs) that the word stands in for.
    stands_for: dict[int, list[int]] = field(default_factory=dict)
    # Which of the label's names the text holds, whole or in part.
    name: int | None = None
    # Models of the first release call that name matched even where the text has only a part of it.
    any_part_matches: bool = False
