import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

import dbench
from dbench.cli.main import main
from dbench.datasets.dataset import grid_factors
from dbench.errors import InputError
from dbench.metrics.reduction import fit_map, reduced
from dbench.reporting.collection import collect
from tests.support import grid_dataset

FACTORS = grid_factors((6, 8, 10))
RNG = np.random.default_rng(0)
# Each factor moves its own vector along a line. No single column is as clean as the first component.
VECTORS = FACTORS[:, :, None] * RNG.normal(size=(3, 5)) + RNG.normal(0, 0.3, (len(FACTORS), 3, 5))
FIRST = np.hstack([PCA(1).fit_transform(VECTORS[:, k]) for k in range(3)])
METRICS = "mig,lms_pearson"


def report(codes, **options):
    return dbench.score_report(FACTORS, codes, METRICS, **options)


def test_vector_latents_are_scored_by_their_first_components():
    assert reduced(VECTORS)["codes"] == pytest.approx(FIRST)
    expected = pytest.approx(report(FIRST).scores)
    for codes in (VECTORS, VECTORS.tolist(), torch.tensor(VECTORS), VECTORS[..., None]):
        assert report(codes).scores == expected
    kept = [round(PCA(1).fit(VECTORS[:, k]).explained_variance_ratio_[0], 4) for k in range(3)]
    assert report(VECTORS).reduction == {"method": "blocks", "from": [3, 5], "to": 3, "variance_kept": kept}


def test_blocks_are_reduced_only_on_request():
    flat, blocks = VECTORS.reshape(-1, 15), [range(5), range(5, 10), range(10, 15)]
    assert report(flat, code_blocks=blocks).scores == report(flat).scores
    assert report(flat, code_blocks=blocks).reduction is None
    assert report(flat, code_blocks=blocks, reduction="blocks").scores == report(VECTORS).scores
    loose = reduced(flat[:, :6], [range(1, 6)], "blocks")["codes"]
    assert loose[:, 1] == pytest.approx(flat[:, 0] - flat[:, 0].mean())


def test_ica_recovers_two_uniforms_turned_by_45_degrees():
    sources = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    turned = sources @ np.array([[1, 1], [-1, 1]]) / np.sqrt(2)
    found = fit_map(turned, "ica", 2)(turned)
    assert np.abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(0).min() > 0.999
    assert np.cov(found.T, bias=True) == pytest.approx(np.eye(2), abs=1e-9)


@pytest.mark.parametrize("width", [20, 5000], ids=["tall", "wider than the limit on codes"])
def test_wide_codes(width):
    wide = FACTORS @ np.random.default_rng(1).normal(size=(3, width))
    expected = PCA(3, svd_solver="arpack").fit_transform(wide)
    assert reduced(wide, None, "pca", 3)["codes"] == pytest.approx(expected, abs=1e-6)
    assert report(wide, reduction="ica").scores["lms_pearson"] > 99.9
    assert reduced(wide, None, "ica", 5)["codes"].any(0).tolist() == [True] * 3 + [False] * 2


@pytest.mark.parametrize("method", ["blocks", "pca", "ica"])
def test_neither_order_nor_scale_matters(method):
    order, usual = np.random.default_rng(2).permutation(len(VECTORS)), reduced(VECTORS, None, method)["codes"]
    assert np.array_equal(reduced(VECTORS[order], None, method)["codes"], usual[order])
    for scale in (1e-90, 1e90):
        scaled = report(VECTORS * scale, reduction=method).scores
        assert scaled == pytest.approx(report(VECTORS, reduction=method).scores)


def test_a_constant_latent_is_dead_and_a_circular_one_gets_a_notice():
    angles = FACTORS[:, 2] * 2 * np.pi / 10
    codes = np.stack([np.stack([np.cos(angles), np.sin(angles)], 1), np.full((len(angles), 2), 0.1)], 1)
    assert not reduced(codes)["codes"][:, 1].any()
    with pytest.warns(dbench.ScoreWarning, match="In 1 of the 2 latents"):
        report(codes)


@pytest.mark.parametrize(
    ("codes", "options", "told"),
    [
        (VECTORS, {"reduction": "nmf"}, "'blocks', 'pca' or 'ica'"),
        (VECTORS, {"reduced_size": 2}, "applies to the reductions"),
        (VECTORS, {"code_blocks": [[0]]}, "Leave out code_blocks"),
        (FIRST, {"reduction": "blocks"}, "needs vector latents"),
        (FIRST, {"reduction": "pca", "reduced_size": 4}, "from 1 to 3"),
        (FIRST, {"reduction": "pca", "reduced_size": 0}, "from 1 to 3"),
        (np.where(VECTORS > 5, np.nan, VECTORS), {}, "NaN"),
        (np.zeros((480, 2, 2, 2)), {}, "samples x latents x their width"),
        (VECTORS.swapaxes(0, 1), {}, "transpose codes"),
    ],
)
def test_refusals(codes, options, told):
    with pytest.raises(InputError, match=told):
        report(codes, **options)


def test_from_files_with_rows_paired_by_id(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ids = np.array([f"s{row}" for row in range(len(FACTORS))])
    np.savez("z.npz", codes=np.asfortranarray(VECTORS[::-1]), ids=ids[::-1])
    np.savez("y.npz", factors=FACTORS, ids=ids)
    command = ["score", "--codes", "z.npz", "--factors", "y.npz", "--metrics", METRICS]
    for flags, options in (
        ([], {}),
        (["--reduction", "ica", "--reduced-size", "2"], {"reduction": "ica", "reduced_size": 2}),
    ):
        assert main([*command, *flags, "--json"]) == 0
        printed, expected = json.loads(capsys.readouterr().out), report(VECTORS, **options)
        assert (printed["scores"], printed["reduction"]) == (expected.scores, expected.reduction)
    assert main(command) == 0
    assert "The 3 x 5 codes were reduced to 3, by the first" in capsys.readouterr().out


def test_from_an_encoder():
    data = grid_dataset(sizes=(20, 20))
    codes = data.pixels[:, 0, :4].astype(float)
    for options in ({}, {"reduction": "pca"}):
        found = dbench.score_encoder(lambda images: images[:, 0, :4], data, "mig", inputs="uint8", **options)
        assert found == dbench.score(data.factors, codes, "mig", **options)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dbench.register_dataset("small")(lambda: grid_dataset(sizes=(4, 4, 3)))
    return lambda *words: main(["run", "--dataset", "small", "--metrics", "mig", *words])


def test_a_run_with_a_reduction_is_a_labelled_row_of_the_same_table(run, capsys):
    additive = ["--model", "additive", "--protocol", "smoke", "--bind", "additive.blocks=[[0, 2], [1]]"]
    by_blocks = ["--bind", "evaluation.reduction='blocks'"]
    assert run(*additive) == run(*additive, *by_blocks) == 0
    (table,) = collect(["results"]).tables
    usual, other = sorted(table.rows, key=lambda row: "reduction=blocks" in row.label)
    assert not table.custom
    assert "reduction" not in usual.records[0]
    assert other.records[0]["reduction"]["to"] == 2
    model = dbench.load_model(usual.folder_of(usual.records[0]).path)
    for row, reduction in ((usual, None), (other, "blocks")):
        assert dbench.score_encoder(model, "small", "mig", reduction=reduction) == row.records[0]["scores"]
    assert main(["verify", "results", "--rescore"]) == 0
    assert run("--model", "vae", "--protocol", "smoke", *by_blocks) == 2
    assert "declares no latent_blocks" in capsys.readouterr().err


def test_a_model_with_vector_latents_is_checked_ranked_and_submitted(run, capsys):
    @dbench.register_model("tokens")
    class Tokens(dbench.Model):
        takes_steps = False

        def encode(self, images):
            return images[:, 0, :4, :4]

        def decode(self, codes):
            return codes.mean((1, 2))[:, None, None, None].expand(-1, *self.context.image_shape)

    assert main(["check", "--model", "tokens"]) == 0
    assert run("--model", "tokens", "--protocol", "quick", "--seeds", "2") == 0
    assert run("--model", "tokens", "--protocol", "quick", "--bind", "evaluation.reduction='ica'") == 0
    assert main(["submit", "results", "--to", "board"]) == 0
    assert main(["plot", "results", "--figures", "traversals"]) == 2
    assert "the model's latents are vectors" in capsys.readouterr().err
    found = [json.loads(path.read_text())["reduction"] for path in Path("board").rglob("seed-0/result.json")]
    assert sorted((one["method"], one["to"]) for one in found) == [("blocks", 4), ("ica", 3)]
