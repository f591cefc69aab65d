"""A factor on the scale 0 to 1, as the general settings refer to it."""

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError, suggest


def factor_shares(dataset: Dataset, name: str, setting: str) -> NDArray[np.float64]:
    """Each row's value of the factor that `setting` names: 0 for the smallest in the data, 1 for the largest."""
    if not dataset.factor_names:
        raise InputError(f"{dataset.name} has no factors. Remove {setting}.")
    if name not in dataset.factor_names:
        raise InputError(
            f"{setting} names {name!r}, which is not a factor of {dataset.name}. "
            + suggest(name, dataset.factor_names)
        )
    if dataset.labelling_notice:
        raise InputError(
            f"{setting} needs the factors of every sample, and {dataset.name} is only partly labelled. "
            "Remove it, or import only the labelled samples."
        )
    values = dataset.factors[:, dataset.factor_names.index(name)].astype(np.float64)
    if values.min() == values.max():
        raise InputError(f"{name} has only one value in {dataset.name}. Remove it from {setting}.")
    return (values - values.min()) / np.ptp(values)
