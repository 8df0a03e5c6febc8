"""What a model says of itself: how well it did, and how it chooses a set."""

import math
from typing import Any

from mlnb.state import ModelState


def validation_facts(parts: ModelState) -> dict[str, Any] | None:
    if (validation := parts.validation) is None:
        return None
    source = "development" if validation.on_dev else "held-out"
    scores = {name: round(value, 4) for name, value in validation.scores(parts.settings.threshold).items()}
    return {"source": source, "documents": validation.documents, **scores}


def rule_in_words(parts: ModelState) -> str:
    settings, ranker = parts.settings, parts.ranker
    if settings.threshold:
        purpose = f", chosen for a precision of {settings.precision:g}" if settings.precision else ""
        which = "the best label, if it" if ranker and ranker.softmax.is_on else "every label that"
        return f"{which} scores at least {settings.threshold:g}{purpose}"
    if ranker is None:
        return "the likeliest set that EGIA finds"
    cut, best_power, frequency_power = ranker.rule
    factors = [(best_power, "the text's best score"), (frequency_power, "the label's frequency")]
    bar = f"{math.exp(min(cut, 0)):.2g}" + "".join(
        f" * ({name})^{power:g}" for power, name in factors if power
    )
    if ranker.softmax.is_on and settings.min_labels <= 1:
        return "the best label" + f", if it scores at least {bar}" * (not settings.min_labels)
    return f"every label that scores at least {bar}" + f", and at least {settings.min_labels}" * (
        settings.min_labels > 0
    )


def vocabulary_facts(parts: ModelState) -> dict[str, Any] | None:
    if (scheme := parts.scheme) is None:
        return None
    in_use = int(scheme.in_use.sum())
    return {"concepts": in_use, "retired": len(scheme.uris) - in_use, "closed": scheme.is_closed}
