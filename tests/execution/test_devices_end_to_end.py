import pytest
import torch

import dbench
from dbench.training import checkpoints
from tests.support import Trainer, grid_dataset, model_for, models_with_steps, trained, training_images

GPU = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.slow), GPU])
def test_deterministic_runs_repeat_and_say_so(device, tmp_path):
    request = {"protocol": "smoke", "metrics": "mse", "device": device, "deterministic": True}
    ((first,), (second,)) = (dbench.run("vae", "xy", out=tmp_path / out, **request) for out in "ab")
    assert first["scores"] == second["scores"] != {}
    assert [first["environment"][key] for key in ("device", "deterministic", "compiled")] == [
        device,
        True,
        False,
    ]


@pytest.mark.gpu
def test_a_command_replays_every_model_and_a_neighbour_changes_no_score(tmp_path):
    request = {"protocol": "smoke", "metrics": "mse", "device": "cuda", "deterministic": True}
    models = [
        name for name in models_with_steps() if not name.startswith("lsbd_vae_")
    ]  # those need cyclic data
    records = dbench.run(models, "xy", out=tmp_path / "together", checkpoint_seconds=0, **request)
    assert not records.problems
    assert [one["environment"]["replayed"] for one in records] == [True] * len(models)
    (alone,) = dbench.run("torus_vae", "xy", out=tmp_path / "alone", **request)
    assert alone["scores"] == records[models.index("torus_vae")]["scores"]


@pytest.mark.gpu
def test_resuming_on_a_gpu(tmp_path):
    device, small = torch.device("cuda"), "factor_vae.discriminator_width=16"
    images = training_images(grid_dataset(), device)
    stopped, resumed = (Trainer(model_for("factor_vae", small), 0, device) for _ in range(2))
    next(step for step in stopped.steps(images) if step == 10)
    checkpoints.save(tmp_path / "checkpoint.pt", stopped.state())
    resumed.restore(checkpoints.load(tmp_path / "checkpoint.pt"))
    list(resumed.steps(images))
    undisturbed = trained("factor_vae", small, device=device)
    assert resumed.history.rows[-1] == pytest.approx(undisturbed.history.rows[-1], rel=1e-3, abs=1e-3)
