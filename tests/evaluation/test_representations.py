import pytest

from dbench.evaluation.representations import represent_model
from tests.support import grid_dataset, model_for


@pytest.mark.parametrize(
    ("side", "channels", "size"), [(64, 3, 256), (84, 1, 256), (84, 5, 256), (512, 1, 16)]
)
def test_batches_are_sized_by_bytes(side, channels, size, monkeypatch):
    dataset = grid_dataset((side, side, channels), (size + 1,))
    model, sizes = model_for("ae"), []
    monkeypatch.setattr(type(model), "can_decode", False)
    monkeypatch.setattr(model, "encode", lambda images: sizes.append(len(images)) or images[:, 0, 0, :2])
    represent_model(model, dataset, dataset.training_rows)
    assert sizes == [size, 1]
