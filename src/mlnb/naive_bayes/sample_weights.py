"""How much each document counts: by the weight that it was given, and by its age."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Doubles, Floats
from mlnb.records import Documents

# An effective weight lies within this factor of 1 and has 11 significant bits, so sums of them are exact.
_RANGE, _BITS = 2.0**14, 11
# Fewer documents than this do not move the origin of those that they join: their dates may be mistakes.
_FEWEST_FOR_AN_ORIGIN = 10


class SampleWeights(NamedTuple):
    """Each document's weight as it was given, and its time in days, which is NaN if it has none."""

    given: Floats
    times: Doubles

    @staticmethod
    def plain(rows: int) -> "SampleWeights":
        return SampleWeights(np.ones(rows, np.float32), np.full(rows, np.nan))

    @staticmethod
    def of(documents: Documents) -> "SampleWeights | None":
        """None if the documents have neither weights nor times."""
        given, times = documents.weights, documents.times
        if given is None and times is None:
            return None
        plain = SampleWeights.plain(len(documents))
        return SampleWeights(plain.given if given is None else given, plain.times if times is None else times)

    @staticmethod
    def join(parts: Sequence["SampleWeights | None"], sizes: Sequence[int]) -> "SampleWeights | None":
        if all(part is None for part in parts):
            return None
        filled = (part or SampleWeights.plain(size) for part, size in zip(parts, sizes, strict=True))
        return SampleWeights._make(map(np.concatenate, zip(*filled, strict=True)))

    def take(self, rows: Array | slice) -> "SampleWeights":
        return SampleWeights(self.given[rows], self.times[rows])


class WeightScale(NamedTuple):
    """Turns sample weights into effective ones. A document of the `mean` weight at the `origin` counts 1.

    Its weight halves with each `half_life` before the origin, unless that is 0. A document that is later, or
    has no time, counts as one at the origin.
    """

    mean: float = 1.0
    origin: float | None = None
    half_life: float = 0.0

    @staticmethod
    def of(weights: SampleWeights | None, half_life: float) -> "WeightScale":
        """The scale for these documents, whatever their order."""
        if weights is None or not len(weights.given):
            return PLAIN_SCALE
        mean, times = math.fsum(weights.given) / len(weights.given), weights.times[~np.isnan(weights.times)]
        if not (half_life and len(times)):
            return WeightScale(mean)
        # The very newest are passed over, so that a mistyped year does not make all others ancient.
        passed_over = max(len(times) // 100, min(len(times) // _FEWEST_FOR_AN_ORIGIN, 3))
        return WeightScale(mean, float(np.sort(times)[-1 - passed_over]), half_life)

    def joined(self, documents: int, other: "WeightScale", other_documents: int) -> "WeightScale":
        """The scale for the documents of both."""
        if not (documents and other_documents) or self == other:
            return self if documents else other
        sides = (self, documents), (other, other_documents)
        origins = [(scale.origin, count) for scale, count in sides if scale.origin is not None]
        trusted = [origin for origin, count in origins if count >= _FEWEST_FOR_AN_ORIGIN]
        return WeightScale(
            sum(scale.mean * count for scale, count in sides) / (documents + other_documents),
            max(trusted) if trusted else min((origin for origin, _ in origins), default=None),
            self.half_life or other.half_life,
        )

    def effective(self, weights: SampleWeights | None, rows: int) -> Floats:
        """The effective weight of each of so many documents."""
        if weights is None and self.mean == 1:
            return np.ones(rows, np.float32)
        fractions, exponents = np.frexp(self._unrounded(*(weights or SampleWeights.plain(rows))))
        rounded: Floats = np.ldexp(np.round(fractions * 2**_BITS), exponents - _BITS).astype(np.float32)
        return rounded

    def factor_for(self, other: "WeightScale") -> float:
        """What turns effective weights on the other scale into those on this."""
        return float(self._unrounded(np.array(other.mean), np.array(other.origin, np.float64)))

    def _unrounded(self, given: Array, times: Doubles) -> Doubles:
        weights = given.astype(np.float64) / self.mean
        if self.origin is not None:
            weights = weights * np.exp2(np.fmin(times - self.origin, 0) / self.half_life)
        clipped: Doubles = np.clip(weights, 1 / _RANGE, _RANGE)
        return clipped


PLAIN_SCALE = WeightScale()
NO_WEIGHTS = np.zeros(0, np.float32)


def without_ones(weights: Floats) -> Floats:
    """These effective weights, or none at all if each is 1."""
    return NO_WEIGHTS if (weights == 1).all() else weights
