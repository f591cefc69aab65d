import itertools
import json
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import dbench
from dbench.cli.main import main
from dbench.config.layers import built_in_files
from dbench.config.resolve import resolve
from dbench.evaluation.representations import scored_rows
from dbench.execution.jobs import Job
from dbench.figures.search import expected_best, worst_to_best
from dbench.registry import MODELS
from dbench.reporting.collection import collect
from dbench.settings import resolve_settings
from dbench.tuning.rules import draws, judging_rows, space_of
from tests.support import grid_dataset, models_with_steps

BUILT_IN = models_with_steps()
PLUGIN = """\
import numpy as np
import torch
import dbench

@dbench.register_model("dial")
class Dial(dbench.Model):
    '''Its first code is its setting, plus a little of its seed's noise. Beyond 9 it diverges.'''

    search_space = {"level": ("linear", 0, 10), "training.learning_rate": ("log", 1e-9, 1e-8)}

    def __init__(self, context, *, level: float = 1.0, other: int = 1):
        super().__init__(context)
        self.level, self.weight = level, torch.nn.Parameter(torch.rand(2))

    def encode(self, images):
        brightness = images.flatten(1).mean(1)
        return torch.stack([self.level + self.weight[0] / 100 + 0 * brightness, brightness], 1)

    def loss(self, batch, step):
        return dbench.Losses(self.weight.sum() * (torch.nan if self.level > 9 else 1))

@dbench.register_metric("height", range=(None, None))
def height(representation, rng):
    return representation.codes[:, 0].mean() + 1000 * (len(representation) == 24)

@dbench.register_metric("depth", range=(None, None), higher_is_better=False)
def depth(representation, rng):
    return representation.codes[:, 0].mean()

def greys(**fields):
    factors = np.indices((8, 24)).reshape(2, -1).T
    pixels = np.broadcast_to((10 * factors[:, 1]).astype(np.uint8)[:, None, None, None], (192, 8, 8, 1))
    return dbench.Dataset(pixels, factors, ("a", "b"), **fields)

@dbench.register_dataset("greys")
def plain():
    return greys()

@dbench.register_dataset("split-greys")
def split():
    return greys(splits={"train": np.arange(128), "validation": np.arange(128, 152), "test": np.arange(152, 192)})

@dbench.register_dataset("part-greys")
def partly_labelled():
    whole = split()
    factors = whole.factors.astype(float)
    factors[whole.splits["validation"]] = np.nan
    return dbench.Dataset(whole.pixels, factors, whole.factor_names, splits=whole.splits)

@dbench.register_metric("count", range=(None, None))
def count(representation, rng):
    return len(representation)
"""
TUNE = [
    "tune",
    "--plugin",
    "dial.py",
    "--model",
    "dial",
    "--dataset",
    "greys",
    "--protocol",
    "smoke",
    "--steps",
    "2",
    "--metrics",
    "height",
    "--seeds",
    "2",
]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Job, "plugins", lambda job: None)  # no workers to wait for
    Path("dial.py").write_text(PLUGIN)


def row_files(folder="results"):
    return [json.loads(path.read_text()) for path in sorted(Path(folder).rglob("row.json"))]


def trial_records():
    return {path: path.stat().st_mtime_ns for path in Path("results/trials").rglob("result.json")}


def levels(search):
    return [trial["settings"]["dial.level"] for trial in search["trials"]]


def test_a_search_from_start_to_finish(capsys):
    assert main([*TUNE, "--trials", "16", "--by", "height"]) == 0
    out, errors = capsys.readouterr()
    ((stored),) = row_files()
    search, tried = stored["search"], levels(stored["search"])
    distinct = {json.dumps(trial["settings"]) for trial in search["trials"]}
    assert (stored["card"]["settings_tried"], len(distinct), tried[0]) == (16, 16, 1)
    diverged = [trial["rounds"] for trial in search["trials"] if trial["settings"]["dial.level"] > 9]
    assert diverged == [[{"100": None}]] * len(diverged) != []
    assert "A trial counts, and loses" in errors
    sound = sorted(level for level in tried if level <= 9)
    finalists = [trial for trial in search["trials"] if len(trial["rounds"]) == 2]
    assert sorted(levels({"trials": finalists})) == sound[-3:]
    assert [list(trial["rounds"][1]) for trial in finalists] == [["100", "101", "102"]] * 3
    assert tried[search["winner"]] == sound[-1]
    assert len(trial_records()) == 16 + 3 * 2
    assert "16 trials, by height on the reported rows (uses the labels)" in out

    assert main(["leaderboard", "results", "--format", "json"]) == 0
    (table,) = json.loads(Path("results/leaderboard/leaderboard.json").read_text())["tables"]
    (row,) = table["rows"]
    assert (row["label"], row["seeds"], row["settings"]["level"]) == (
        "dial (own networks)",
        [0, 1],
        sound[-1],
    )
    assert main(["verify", "results"]) == 0


def test_a_longer_search_extends_a_shorter_one_and_repeats_nothing():
    assert main([*TUNE, "--trials", "3", "--by", "depth"]) == 0
    short, before = levels(row_files()[0]["search"]), trial_records()
    assert main([*TUNE, "--trials", "6", "--by", "depth"]) == 0
    search = max((one["search"] for one in row_files()), key=lambda one: len(one["trials"]))
    assert levels(search)[:3] == short
    assert levels(search)[search["winner"]] == min(levels(search))
    assert before.items() <= trial_records().items()
    assert main([*TUNE, "--trials", "3", "--by", "depth"]) == 0
    assert 6 in [one["card"]["settings_tried"] for one in row_files()]


def test_trials_are_judged_on_validation_rows_and_never_see_the_test_rows():
    assert main([*TUNE, "--dataset", "split-greys", "--trials", "2", "--by", "height"]) == 0
    (stored,) = row_files()
    assert stored["search"]["split"] == "validation"
    assert all(trial["rounds"][0]["100"] > 1000 for trial in stored["search"]["trials"])
    assert [json.loads(path.read_text())["scores"] for path in trial_records()] == [{}] * 6


def test_without_labelled_validation_rows_the_training_rows_judge():
    assert main([*TUNE, "--dataset", "part-greys", "--trials", "1", "--by", "count"]) == 0
    (stored,) = row_files()
    assert (stored["search"]["split"], stored["search"]["trials"][0]["rounds"]) == (
        "unreported train",
        [{"100": 128}],
    )


@pytest.mark.parametrize(
    ("splits", "limit", "name", "among", "count"),
    [
        ({}, 100, "unreported train", range(144), 44),
        ({}, 50, "unreported train", range(144), 50),
        ({}, 140, "reported", range(144), 140),
        ({"train": range(80), "test": range(80, 144)}, 40, "unreported test", range(80, 144), 24),
        (
            {"train": range(80), "test": range(80, 120), "oos": range(120, 144)},
            99,
            "unreported train",
            range(80),
            80,
        ),
        ({"train": range(80), "validation": range(80, 83)}, 60, "unreported train", range(80), 20),
    ],
)
def test_trials_are_judged_on_other_rows_as_far_as_there_are_any(splits, limit, name, among, count):
    dataset = grid_dataset((4, 4, 1), splits={split: np.array(rows) for split, rows in splits.items()})
    found, rows = judging_rows(dataset, limit)
    assert (found, len(rows)) == (name, count) and set(rows) <= set(among)
    assert set(rows).isdisjoint(scored_rows(dataset, limit)) == (name != "reported")


def ranked(folder="results"):
    """Each row's level, and the settings tried for it."""
    rows = [row for table in collect([folder]).tables for row in table.rows]
    return sorted((row.model["settings"]["level"], row.card.get("settings_tried")) for row in rows)


def search_among(*levels, trials=2, flags=()):
    space = f"search.space={{'level': ('choice', {', '.join(map(str, levels))})}}"
    assert (
        main([*TUNE, "--seeds", "1", "--by", "height", "--trials", str(trials), "--bind", space, *flags]) == 0
    )


def test_a_later_search_replaces_the_earlier_and_counts_its_settings():
    search_among(3, trials=1)
    assert ranked() == [(1, 1)]
    search_among(3)
    assert ranked() == [(3, 2)]
    search_among(2)  # though its winner is worse
    assert ranked() == [(2, 3)]
    search_among(3)  # which only repeats
    assert ranked() == [(2, 3)]
    assert main(["run", *TUNE[1:], "--seeds", "1"]) == 0  # the defaults, now in their own right
    assert ranked() == [(1, None), (2, 3)]


@pytest.mark.slow
def test_only_the_last_winner_is_submitted_and_ranked_there(monkeypatch, capsys):
    monkeypatch.setattr("dbench.training.observers.train", lambda *_: ())
    monkeypatch.setattr(
        sys.modules[__name__], "TUNE", [*TUNE[:7], "--metrics", "height", "--protocol", "components"]
    )
    search_among(3)
    assert main(["submit", "results", "--plugin", "dial.py"]) == 0
    search_among(3, 5, trials=3)
    for board in ("leaderboards", "fresh"):
        assert main(["submit", "results", "--plugin", "dial.py", "--to", board]) == 0
        assert ranked(f"{board}/records") == ranked() == [(5, 3)]
    assert len(row_files("fresh")) == 1
    assert main(["compare", *map(str, Path("results/greys/components").iterdir())]) == 0


def test_results_in_a_folder_called_trials_are_not_hidden(capsys):
    assert main(["run", *TUNE[1:], "--seeds", "1", "--out", "results/trials"]) == 0
    assert main([*TUNE, "--by", "height"]) == 2
    assert "would hide them" in capsys.readouterr().err and ranked() == [(1, None)]


def test_udr_needs_no_factors_and_then_chooses_the_seed_everywhere(capsys, caplog):
    np.save("photos.npy", np.random.default_rng(0).integers(0, 256, (64, 8, 8), dtype=np.uint8))
    request = [
        "tune",
        "--model",
        "ae",
        "--dataset",
        "photos.npy",
        "--protocol",
        "smoke",
        "--steps",
        "2",
        "--metrics",
        "mse",
        "--trials",
        "2",
        "--seeds",
        "3",
    ]
    assert main(request) == 2
    assert "--by udr" in capsys.readouterr().err
    assert main([*request, "--by", "udr"]) == 0
    (path,) = Path("results").rglob("row.json")
    stored = json.loads(path.read_text())
    assert not stored["search"]["uses_labels"]
    records = [json.loads(one.read_text()) for one in sorted(path.parent.glob("*/result.json"))]
    for rule, best in [
        ("udr", max(records, key=lambda one: stored["udr"][one["id"]])["seed"]),
        ("mse", min(records, key=lambda one: one["scores"]["mse"])["seed"]),
    ]:
        chosen = dbench.load_model(path.parent, "photos.npy", by=None if rule == "udr" else rule)
        assert f"Seed {best} is the best of 3 by {rule}" in caplog.text
        torch.testing.assert_close(
            chosen.state_dict(), dbench.load_model(path.parent / f"seed-{best}", "photos.npy").state_dict()
        )
        capsys.readouterr()
        assert main(["plot", "results", "--figures", "losses", "--select", "best", "--by", rule]) == 0
        assert f"seed {best}, best of 3 by {rule}" in capsys.readouterr().err
        assert main(["leaderboard", "results", "--format", "terminal", "--by", rule]) == 0
        (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("ae "))
        assert line.split()[-2] == str(best)


def test_the_search_survives_submit_and_unequal_budgets_are_pointed_out(capsys):
    real = [word for word in TUNE if word not in ("--steps", "2")] + [
        "2",
        "--protocol",
        "components",
        "--by",
        "height",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dbench.training.observers.train", lambda *_: ())  # 8,000 steps change nothing here
        assert main([*real, "--trials", "3"]) == 0
        assert main([*real, "--trials", "2", "--bind", "dial.other=2"]) == 0
    submit = ["submit", "results", "--plugin", "dial.py"]
    assert main([*submit, "--settings-tried", "1"]) == 2
    assert "more than is stated" in capsys.readouterr().err
    assert main(submit) == 0
    assert [one["search"] for one in row_files("leaderboards")] == [one["search"] for one in row_files()]
    page = Path("leaderboards/tables/greys-components.md").read_text()
    assert "not tuned alike" in page
    assert "dial (other=2, own networks): 2, by height" in page
    assert main(["verify", "leaderboards/records"]) == 0
    assert main(["plot", "leaderboards/records", "--figures", "search"]) == 0
    path = next(Path("leaderboards").rglob("row.json"))
    stored = json.loads(path.read_text())
    stored["search"]["winner"] = int(not stored["search"]["winner"])
    path.write_text(json.dumps(stored))
    assert main(["verify", "leaderboards/records"]) == 1


def test_a_plan_trains_nothing(capsys):
    assert main([*TUNE, "--trials", "5", "--by", "height", "--estimate"]) == 0
    plan = capsys.readouterr().out
    assert "5 of 5 runs remain" in plan
    assert f"for {5 + 3 * 2 + 2} runs" in plan
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--trials", "0"], "--trials must be"),
        (["--seeds", "101"], "cannot be ranked"),
        (["--by", "dcimg"], "Did you mean dcimig"),
        (["--by", "dci_rf"], "dci_rf/disentanglement"),
        (["--bind", "search.space={}"], "search_space ="),
        (["--bind", "search.space={'level': ('log', 0, 1)}"], "0 < low < high"),
        (["--bind", "search.space={'levle': ('log', 1, 2)}"], "Did you mean level"),
        (["--bind", "search.space={'training.steps': ('log', 1, 9)}"], "The protocol fixes"),
        pytest.param(
            ["--bind", "search.space={'other': ('linear', 1, 3)}"],
            "holds only 3 settings",
            marks=pytest.mark.slow,
        ),
        (
            [
                "--bind",
                "search.space={'level': ('linear', 10, 20)}",
                "--bind",
                "dial.other=2",
                "--by",
                "sap/x",
            ],
            "not one score",
        ),
    ],
)
def test_bad_input(capsys, flags, told):
    assert main([*TUNE, *flags]) == 2
    assert told in capsys.readouterr().err.splitlines()[-1]
    assert not Path("results").exists()


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_has_a_space_that_holds_its_published_settings(name):
    space, datasets = space_of(resolve(name, "xy", "paper"), []), built_in_files("datasets")
    assert "training.learning_rate" in space
    for dataset, protocol in [*itertools.product(datasets, ["paper"]), ("dsprites", "locatello")]:
        spec = resolve(name, dataset, protocol, metrics="none")
        own = resolve_settings(name, MODELS.get(name).target, spec.model["settings"], complete=True)
        for key, (kind, *values) in space.items():
            value = (
                {**own, **spec.training}[key.partition(".")[2]]
                if key.startswith("training")
                else own[key.partition(".")[2]]
            )
            assert value in values if kind == "choice" else values[0] <= value <= values[1], (dataset, key)


def test_draws_fill_each_kind_of_axis_evenly():
    space = {
        "qlae.commitment": ("log", 1e-4, 1.0),
        "qlae.levels": ("linear", 2, 5),
        "training.schedule": ("choice", "constant", "cosine"),
    }
    logs, wholes, choices = zip(
        *(point.values() for point in itertools.islice(draws("qlae", space), 16)), strict=True
    )
    assert np.histogram(np.log10(logs), [-4, -3, -2, -1, 0])[0].tolist() == [4] * 4
    assert sorted(wholes) == sorted([2, 3, 4, 5] * 4)
    assert choices.count("cosine") == 8


@pytest.mark.parametrize("higher", [True, False])
def test_the_expected_best_is_the_mean_over_all_subsets(higher):
    values, best = np.random.default_rng(0).random(6).tolist(), max if higher else min
    search = {
        "higher_is_better": higher,
        "trials": [{"rounds": [{"100": value}]} for value in [*values, None]],
    }
    values.append((min if higher else max)(values))
    for count in range(1, 8):
        expected = statistics.fmean(map(best, itertools.combinations(values, count)))
        assert expected_best(worst_to_best(search), count) == pytest.approx(expected)


STUDY = """
study.models = ['dial']
study.datasets = ['greys']
study.protocol = 'smoke'
study.seeds = 2
study.by = 'height'
"""
SWEEP = ["sweep", "study.gin", "--plugin", "dial.py", "--steps", "2", "--metrics", "height"]


def test_a_study_with_trials_makes_the_rows_that_tune_does_beside_its_untuned_ones():
    parts = "study.parts = [{'trials': 3}, {'trials': 3, 'by': 'depth', 'variants': [{'dial.other': 2}]}, "
    Path("study.gin").write_text(STUDY + parts + "{'variants': [{'dial.other': 3}]}]")
    assert main([*SWEEP, "--dry-run"]) == 0
    assert not Path("results").exists()
    assert main(SWEEP) == 0
    assert main([*TUNE, "--trials", "3", "--by", "height", "--out", "alone"]) == 0
    by_rule = {row["search"]["rule"]: row for row in row_files()}
    assert (sorted(by_rule), [by_rule["height"]]) == (["depth", "height"], row_files("alone"))
    records = [json.loads(path.read_text()) for path in Path("results/greys").rglob("result.json")]
    others = [record["model"]["settings"]["other"] for record in records]
    assert sorted(others) == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ("", "Add study.trials"),
        ("study.parts = [{}, {'trials': 2, 'by': 'hieght'}]", "Unknown rule"),
        ("study.parts = [{}, {'trials': 2, 'datasets': ['absent.npz']}]", "absent.npz"),
    ],
)
def test_a_study_that_cannot_be_tuned_trains_nothing(more, complaint, capsys):
    Path("study.gin").write_text(STUDY + more)
    assert main(SWEEP) == 2
    assert complaint in capsys.readouterr().err
    assert not list(Path().rglob("result.json"))
