"""The sources of evidence, one a file, and the registry that lists them."""

from pkgutil import resolve_name

from mlnb.ranking.source import Source

# A new model has these, in this order. Of several versions of one source it has the last.
REGISTRY = [
    "mlnb.ranking.sources.naive_bayes:NaiveBayes",
    "mlnb.ranking.sources.neighbours:Neighbours",
    "mlnb.ranking.sources.hierarchy:Siblings",
    "mlnb.ranking.sources.names:Names",
    "mlnb.ranking.sources.names:NamesInLead",
    "mlnb.ranking.sources.phrases:Phrases",
    "mlnb.storage.old_sources:Linear",
    "mlnb.ranking.sources.linear:SparseLinear",
    "mlnb.ranking.sources.embeddings:Embeddings",
    "mlnb.ranking.sources.full_linear:FullLinear",
    "mlnb.ranking.sources.spelling:Spelling",
    "mlnb.ranking.sources.priors:Coverage",
    "mlnb.ranking.sources.priors:Priors",
]


def current_sources() -> list[type[Source]]:
    return list({kind.name: kind for kind in map(resolve_name, REGISTRY)}.values())


def find_source(name: str, version: int) -> type[Source] | None:
    kinds = map(resolve_name, REGISTRY)
    return next((kind for kind in kinds if (kind.name, kind.version) == (name, version)), None)
