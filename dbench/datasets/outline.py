"""What a run keeps of its dataset: enough to build the model again, and to prepare new samples for it."""

import json

import numpy as np

from dbench.datasets.dataset import Dataset
from dbench.datasets.user.storage import UserDataset


def outline_of(dataset: Dataset) -> str:
    """JSON, with no sample and no file name in it."""
    return json.dumps(
        {
            "training_shape": [len(dataset.training_rows), *map(int, dataset.image_shape)],
            "holds_images": dataset.holds_images,
            "column_names": getattr(dataset, "column_names", ()),
            # A registered dataset's images were used as they came.
            "preparation": getattr(dataset, "preparation", {"pixel_range": [[0, 255]]}),
            "source_pixels": getattr(dataset, "source_pixels", {}),
        }
    )


def blank_dataset(outline: str, name: str) -> UserDataset:
    """A training set of that outline, with blank pixels that take no memory, and no factors."""
    fields = json.loads(outline)
    shape = fields["training_shape"]
    return UserDataset(
        np.broadcast_to(np.zeros((), np.uint8 if fields["holds_images"] else np.float32), shape),
        np.empty((shape[0], 0)),
        (),
        name=name,
        column_names=tuple(fields["column_names"]),
        preparation=fields["preparation"],
        source_pixels=fields["source_pixels"],
    )
