"""Whether development documents suit a model."""

from itertools import compress

from mlnb.counting.blocks import Labelled
from mlnb.counting.counts import Counts, label_ids
from mlnb.runtime.reporting import log


def usable(dev: Labelled | None, counts: Counts) -> Labelled | None:
    """`dev`, or None if the model has none of its labels. Warns if it lacks most, which spoils the fit."""
    if dev is None:
        return None
    unknown = list(compress(dev.labels, label_ids(dev.labels, counts.labels) < 0))
    share = len(unknown) / len(dev.labels)
    if share > 0.5:
        effect = "they are not used" if share == 1 else "the fit may be poor"
        log.warning(
            f"{share:.0%} of the development documents' labels, such as {unknown[0]!r}, are unknown from"
            f" training, so {effect}: check their labels, columns and label separator"
        )
    return None if share == 1 else dev
