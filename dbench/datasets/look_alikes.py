"""How our renderings of other people's datasets are named."""

from dbench.registry import DATASETS

_SUFFIX = "-rendered"


def look_alike(dataset: str) -> str:
    """The name of our rendering of `dataset`, or its own if there is none."""
    return dataset + _SUFFIX if dataset + _SUFFIX in DATASETS else dataset


def original(dataset: str) -> str:
    """The name of the dataset that `dataset` looks like, or its own."""
    return dataset.removesuffix(_SUFFIX)
