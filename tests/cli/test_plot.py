import json
import shutil

import numpy as np
import pytest
from PIL import Image

import dbench
from dbench.cli.main import main
from dbench.figures._plotting import figure_names
from tests.isolation import in_this_process

PLUGIN = """
import dbench

@dbench.register_model("plot_encoder_only")
class EncoderOnly(dbench.Model):
    def __init__(self, context):
        super().__init__(context)
        self.encoder = context.networks.encoder(context.latent_size)

    def encode(self, images):
        return self.encoder(images)

    def loss(self, batch, step):
        return dbench.Losses((self.encode(batch).std(0) - 1).square().mean())
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    options = {"protocol": "smoke", "metrics": "mse", "out": out, "jobs": 1}
    with in_this_process():
        dbench.run("additive", "balls-scalar", 3, **options)
        dbench.run("additive", "balls-scalar", 1, bindings="additive.blur=3.0", **options)
    return out


@pytest.fixture
def row(trained, tmp_path):
    """A copy of the row with three seeds."""
    return shutil.copytree(next(trained.rglob("seed-2")).parent, tmp_path / "row")


@pytest.fixture
def plot(tmp_path, capsys):
    def command(*words):
        status = main(["plot", "--out", str(tmp_path / "figures"), *map(str, words)])
        printed = capsys.readouterr()
        files = sorted(path for path in (tmp_path / "figures").rglob("[!.]*") if path.is_file())
        assert sorted(printed.out.splitlines()) == sorted(map(str, files))
        return status, {path.name: path for path in files}, printed.err

    return command


def test_it_draws_over_its_own_figures_and_no_other_file(row, plot):
    words = row / "seed-0", "--figures", "losses"
    (figure,) = plot(*words)[1].values()
    first = figure.read_bytes()
    history = row / "seed-0/history.csv"
    history.write_text("".join(history.read_text().splitlines(keepends=True)[:-1]))
    assert plot(*words)[0] == 0 and figure.read_bytes() != first
    figure.write_bytes(touched_up := figure.read_bytes() + b"\0")
    again = ["plot", "--out", str(figure.parents[2]), *map(str, words)]
    assert (main(again), figure.read_bytes()) == (2, touched_up)
    assert (main([*again, "--replace"]), figure.read_bytes()) == (0, touched_up[:-1])


def test_the_help_names_every_figure(capsys):
    with pytest.raises(SystemExit):
        main(["plot", "--help"])
    assert set(figure_names()) <= set(capsys.readouterr().out.split())


def test_one_seed_gets_all_that_applies(plot, row):
    status, files, notices = plot(row / "seed-1")
    skipped = {"hyperparameter", "scores", "search"}
    names = set(figure_names()) - skipped
    assert status == 0 and set(files) == {f"{name}-seed-1.png" for name in names} | {"traversals-seed-1.gif"}
    assert Image.open(files["traversals-seed-1.gif"]).n_frames > 10
    assert all(f"Skipped {name}" in notices for name in skipped)


def test_a_row_gets_its_best_median_and_worst_seed(plot, row):
    status, files, notices = plot(row, "--figures", "Losses", "--format", "pdf")
    assert status == 0 and set(files) == {f"losses-{rank}.pdf" for rank in ("best", "median", "worst")}
    records = [json.loads(path.read_text()) for path in row.rglob("result.json")]
    records.sort(key=lambda record: record["scores"]["mse"])
    for record, rank in zip(records, ("best", "median", "worst"), strict=True):
        assert f"seed {record['seed']}, {rank} of 3 by mse ↓" in notices


def test_records_alone_give_the_sweep_and_say_what_is_missing(plot, trained, tmp_path):
    bare = shutil.copytree(trained, tmp_path / "bare", ignore=shutil.ignore_patterns("*.pt", "*.csv"))
    status, files, notices = plot(bare)
    assert status == 0 and set(files) == {"hyperparameter-additive-blur.png"}
    assert "has no weights.pt" in notices and "has no history.csv" in notices


def test_a_named_figure_that_does_not_apply_is_an_error_but_stops_no_other(plot, row):
    (row / "seed-0" / "weights.pt").unlink()
    status, files, notices = plot(row / "seed-0", "--figures", "blocks,losses")
    assert status == 2 and set(files) == {"losses-seed-0.png"}
    assert "dbench: Cannot draw blocks (the run has no weights.pt)" in notices


def test_damaged_files_are_named_and_the_rest_is_drawn(plot, row):
    (row / "seed-0" / "result.json").write_text("{")
    (row / "seed-1" / "result.json").unlink()
    (row / "seed-2" / "weights.pt").write_text("damaged")
    status, files, notices = plot(row)
    assert status == 2 and set(files) == {"losses-seed-2.png"}
    assert "seed-0" in notices and "weights.pt" in notices.splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--figures", "traversal"], "Did you mean traversals"),
        (["--figures", ""], "Unknown figure"),
        (["--select", "bets"], "Did you mean best"),
        (["--by", "mig"], "has no score 'mig'"),
        (["--format", "bmp"], "invalid choice"),
        (["--out", __file__], "Cannot write to"),
    ],
)
def test_bad_flags(plot, row, words, message):
    status, files, notices = plot(row, *words)
    assert status == 2 and not files and message in notices


def test_a_plugin_without_a_decoder_on_own_data_without_factors(plot, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    images = np.random.default_rng(0).integers(0, 256, (64, 20, 12, 1), dtype=np.uint8)
    np.savez(data := tmp_path / "own.npz", images=images)
    results = tmp_path / "results"
    with in_this_process():
        dbench.run("plot_encoder_only", data, protocol="smoke", metrics="none", plugins=plugin, out=results)
    status, _, notices = plot(results, "--figures", "latent-pairs", "--plugin", plugin)
    assert status == 2 and "--dataset PATH" in notices
    status, files, notices = plot(results, "--plugin", plugin, "--dataset", data)
    assert status == 0 and set(files) == {"latent_pairs-seed-0.png", "losses-seed-0.png"}
    assert "the model has no decoder" in notices and "the dataset has no factors" in notices
