"""When to fold a journal into its model. A fold rewrites the whole file, so a larger model waits longer."""

import math
from dataclasses import dataclass

# Seconds, and seconds more for each megabyte of the model.
AFTER_FORGETTING = 1.0, 0.1
AFTER_LAST_CORRECTION = 60.0, 1.0
SECONDS_AFTER_FAILURE = 60.0


@dataclass
class FoldSchedule:
    """Times are those of `time.monotonic`."""

    megabytes: float
    last_correction: float
    first_forgetting: float = math.inf
    last_failure: float = -math.inf

    def note(self, now: float, forgets: bool) -> None:
        self.last_correction = now
        if forgets:
            self.first_forgetting = min(self.first_forgetting, now)

    def is_due(self, now: float, is_urgent: bool) -> bool:
        if now < self.last_failure + SECONDS_AFTER_FAILURE:
            return False
        waits = (self.first_forgetting, AFTER_FORGETTING), (self.last_correction, AFTER_LAST_CORRECTION)
        return is_urgent or any(
            now >= since + seconds + per_megabyte * self.megabytes for since, (seconds, per_megabyte) in waits
        )
