import json
import shutil
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image

import dbench
from dbench.cli.main import main
from dbench.contributing.submit import submit
from dbench.datasets.catalogue import may_be_shown
from dbench.registry import DATASETS, MODELS
from dbench.reporting.collection import collect
from dbench.reporting.tables import reference_scores
from dbench.results.row import read_row
from tests.contributing.parts import call_failed, edit_record, record_paths, snapshot

BOARD = Path("leaderboards")


def train(out, seeds=2, **options):
    options = {"protocol": "quick", "metrics": "mig,mse"} | options
    return dbench.run("mine", "patches", seeds, out=out, **options)


def refusal(capsys, *words):
    before = snapshot(Path())
    capsys.readouterr()
    assert main(["submit", *map(str, words)]) == 2
    assert snapshot(Path()) == before
    return capsys.readouterr().err


def fail(path):
    call_failed(path)
    path.with_name("weights.pt").unlink()


def records_of(folder):
    return [json.loads(path.read_text()) for path in record_paths(folder)]


def test_a_submission_holds_records_settings_and_a_card_and_rebuilds_the_tables(results):
    command = ["submit", "results", "--description", "An idea.", "--settings-tried", "4", "--pictures"]
    untouched = snapshot(results)
    assert main(command) == 0
    (row,) = BOARD.glob("records/patches/quick/mine-*")
    seeds = {f"seed-{seed}/result.json" for seed in range(3)}
    assert set(map(str, snapshot(row))) == {*seeds, "row.json", "traversal.png", "settings.gin", "README.md"}
    assert records_of(row) == records_of(results)
    assert {path.read_text().count("\n") for path in row.rglob("*.json")} == {1}
    stored = read_row(row)
    assert stored["card"] == {"description": "An idea.", "authors": "", "source": "", "settings_tried": 4}
    assert stored["udr"].keys() == {json.loads(path.read_text())["id"] for path in record_paths(row)}
    assert stored["references"]["exact"]["mig"] > 0.9 > 0.2 > stored["references"]["random"]["mig"]
    Image.open(row / "traversal.png").verify()
    assert not list(BOARD.rglob("examples.png"))  # a user's own images stay private
    assert snapshot(results) == untouched
    assert main(["leaderboard", "--check"]) == 0
    assert main(["verify", "leaderboards"]) == 0

    first = snapshot(BOARD)
    assert main(["submit", "results", "--pictures"]) == 0
    assert snapshot(BOARD) == first
    assert main(["submit", "results"]) == 0
    assert not list(BOARD.rglob("traversal.png"))
    assert not any(b"traversal.png" in content for content in snapshot(BOARD).values())


def test_what_is_published_is_what_the_weights_give(results, trained):
    def doctor(record):
        record["scores"]["mig"] += 0.015
        record["metrics"]["mig"]["rows"]["test"] = 10**6
        record["environment"]["hardware"] = "another"
        record["timings"]["training_seconds"] = 0.001
        record["facts"]["claim"] = "never made"

    for path in record_paths(results):
        edit_record(path, doctor)
    for _ in range(2):
        (row,) = submit([results], BOARD, {})
        assert records_of(row) == records_of(trained)
    assert not list(BOARD.rglob("*.png"))


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("xy", {}, True),
        ("3dshapes", {"verify_checksum": True}, True),
        ("3dshapes", {"verify_checksum": False}, False),
        ("faces", {}, False),
        ("cars3d", {}, False),
        ("sprites", {}, False),
        ("my-photos", {}, False),
    ],
)
def test_pictures_need_an_open_licence(name, settings, expected):
    assert may_be_shown(name, settings) == expected


def test_a_plugins_open_licence_allows_a_picture_but_not_over_anothers_file(results, capsys):
    dbench.register_dataset("patches", licence="CC0")(DATASETS.get("patches").target)
    row = BOARD / "records" / record_paths(results)[0].parents[1].relative_to(results)
    row.mkdir(parents=True)
    (row / "README.md").write_text("My notes.")
    assert "README.md is in the way" in refusal(capsys, results)
    (row / "README.md").unlink()
    submit([results], BOARD, {})
    assert (row / "traversal.png").exists()


def test_the_values_for_each_factor_are_checked_and_published_afresh(results):
    expected = dbench.evaluate(results, "recovery")[0]["metrics"]["recovery"]
    path = record_paths(results)[0]
    edit_record(path, lambda record: record["metrics"]["recovery"]["factors"]["test"][0].update(alone=1))
    assert main(["verify", str(path), "--rescore"]) == 1
    assert records_of(submit([results], BOARD, {})[0])[0]["metrics"]["recovery"] == expected


def test_an_edited_metric_loses_its_old_references(results):
    def register(value):
        dbench.register_metric("flat")(lambda given, rng: value)

    register(0.25)
    dbench.evaluate(results, "flat", references=True)
    assert reference_scores(collect([results]).tables[0])["exact"]["flat"] == 0.25
    register(0.75)
    dbench.evaluate(results, "flat")
    assert "flat" not in reference_scores(collect([results]).tables[0])["exact"]


def test_no_path_is_published(results, tmp_path):
    @dbench.register_model("teller")
    class Teller(MODELS.get("mine").target):
        def __init__(self, context, *, start: str = ""):
            super().__init__(context)
            self.start = start

        def facts(self):
            return {"read": [self.start, Path(self.start).read_text()]}

    (secret := tmp_path / "patient-7" / "w.pt").parent.mkdir()
    secret.write_text("weights")
    dbench.run(
        "teller",
        "patches",
        protocol="quick",
        metrics="mse",
        bindings=f"teller.start={str(secret)!r}",
        out="own",
    )
    assert main(["submit", "own"]) == 0
    assert records_of(BOARD)[0]["facts"] == {"read": ["w.pt", "weights"]}
    assert [name for name, content in snapshot(BOARD).items() if b"patient-7" in content] == []
    assert main(["verify", "leaderboards", "--retrain", "0"]) == 0


def test_an_older_record_that_holds_a_path_is_refused(results, capsys):
    for path in record_paths(results):
        edit_record(path, lambda record: record["model"]["settings"].update(note="/home/me/w.pt"))
    assert "which would be published" in refusal(capsys, results)


def test_the_submitted_settings_give_the_same_run(results):
    (first,) = train(
        "tuned", 1, bindings=["mine.weight=3", "mine.note='a\\'\\nimport os'", "training.betas=(0.5, 0.9)"]
    )
    (row,) = submit(["tuned"], BOARD, {})
    (again,) = dbench.run("mine", "patches", protocol="quick", gin_files=row / "settings.gin", out="again")
    assert [again[key] for key in ("id", "scores", "protocol")] == [
        first[key] for key in ("id", "scores", "protocol")
    ]


def test_a_failed_seed_is_submitted_with_the_rest(results):
    fail(record_paths(results)[0])
    (row,) = submit([results], BOARD, {})
    assert len(record_paths(row)) == 3
    assert len(read_row(row)["udr"]) == 2
    assert "Failed seeds: 0" in (row / "README.md").read_text()


def test_seeds_trained_in_separate_folders_make_one_row(results):
    train("elsewhere", "3-3")
    (row,) = submit([results, "elsewhere"], BOARD, {})
    assert len(record_paths(row)) == len(read_row(row)["udr"]) == 4


def test_the_submitters_text_stays_text(results):
    text = "```\n<script>alert(1)</script>\n````\n# [link](javascript:x) \x1b[2J \udc80"
    (row,) = submit([results], BOARD, dict.fromkeys(("description", "authors", "source"), text))
    page = MarkdownIt().render((row / "README.md").read_text())
    assert page.count("&lt;script&gt;") == 3
    assert page.count("<h1") == 1
    assert not any(bad in page for bad in ("<script", "<a ", "\x1b"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"protocol": "smoke"}, "'smoke' cannot be ranked"),
        ({"steps": 5}, "training.steps"),
        ({"bindings": "conv.hidden=8"}, "conv.hidden"),
        ({"bindings": "networks.latent_size=5"}, "networks.latent_size"),
        ({"bindings": "mig.bins=5"}, "mig.bins"),
        ({"bindings": "training.reconstruction='squared_error'"}, "training.reconstruction"),
        ({"seeds": "1-1"}, "cherry-picked"),
        ({"metrics": "none"}, "has no scores"),
    ],
)
def test_other_budgets_are_refused_even_when_the_record_denies_them(results, capsys, options, expected):
    train("other", **{"seeds": 1} | options)
    assert expected in refusal(capsys, "other")
    for path in record_paths(Path("other")):
        edit_record(path, lambda record: record["protocol"].update(custom=False, overrides={}))
    assert expected in refusal(capsys, "other")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda record: record["environment"]["versions"].update(dbench="0.0.1"), "mixes code versions"),
        (lambda record: record["model"].update(source_digest="0" * 64), "mix code versions"),
        (lambda record: record["scores"].update(mig=7.5), "gives mig as 7.5, outside its range of 0 to 1"),
        (lambda record: record["scores"].update(mig=0.999), "mig is 0.999 in the record, but came out as"),
        (lambda record: record["scores"].pop("mig"), "lacks mig"),
        (
            lambda record: (
                record["scores"].pop("mig"),
                record["metrics"]["mig"].update(skipped={"test": "no"}),
            ),
            "mig is None in the record",
        ),
        (
            lambda record: record["model"].update(supervision="weakly_supervised"),
            "does not describe its model",
        ),
        (lambda record: record["dataset"].update(name="../../escaped"), "cannot name a folder"),
        (lambda record: record["model"].update(name="/escaped"), "cannot name a folder"),
    ],
)
def test_a_seed_that_does_not_belong_is_refused(results, capsys, change, expected):
    edit_record(record_paths(results)[2], change)
    assert expected in refusal(capsys, "results")


def test_a_finished_seed_that_is_called_failed_is_refused(results, capsys):
    call_failed(record_paths(results)[1])
    assert "seed-1/result.json: its status is failed, but came out as ok" in refusal(capsys, results)


def test_another_seeds_weights_are_refused(results, capsys):
    first, second, _ = (path.with_name("weights.pt") for path in record_paths(results))
    shutil.copy(first, second)
    assert "belongs to another run" in refusal(capsys, results)


def test_metrics_that_a_seed_lacks_or_holds_from_other_code_are_computed(results, trained):
    first, second, third = record_paths(results)
    edit_record(first, lambda record: (record["metrics"].pop("mig"), record["scores"].pop("mig")))
    edit_record(
        second, lambda record: (record["metrics"]["mig"].update(version=0), record["scores"].update(mig=1))
    )
    edit_record(third, lambda record: record["metrics"]["mig"].update(failed={"test": "oops"}))
    (row,) = submit([results], BOARD, {})
    assert records_of(row) == records_of(trained)


def test_a_row_gets_the_other_metrics_of_its_table(results):
    submit([results], BOARD, {})
    train("brief", 1, metrics="mse", bindings="mine.weight=2")
    (row,) = submit(["brief"], BOARD, {})
    assert records_of(Path("brief"))[0]["scores"].keys() == {"mse"}
    (expected,) = dbench.evaluate("brief", "mig")
    assert records_of(row)[0]["scores"] == expected["scores"]
    assert "mig" in read_row(row)["references"]["exact"] and "'mig'" in (row / "settings.gin").read_text()


def test_a_table_with_an_older_version_of_a_metric_keeps_its_name_and_is_never_mixed(results, capsys):
    (old,) = submit([results], BOARD, {})
    for path in record_paths(old):
        edit_record(path, lambda record: record["metrics"]["mig"].update(version=0))
    assert main(["verify", "leaderboards", "--retrain", "0"]) == 0
    assert "the scores from other versions of mig" in capsys.readouterr().out.splitlines()[-1]

    train("new", 1, bindings="mine.weight=2")
    assert main(["submit", "new"]) == 0
    assert "mine (weight=2.0) is not ranked with the other rows" in capsys.readouterr().err
    older, newer = json.loads((BOARD / "leaderboard.json").read_text())["tables"]
    assert (older["table"], older["title"]) == ("patches-quick", "patches, quick (mig.version=0)")
    assert [row["label"] for row in newer["rows"]] == ["mine (weight=2.0)"]
    assert main(["verify", "leaderboards"]) == 0

    # The old row came from other hardware, so training it again changes its other scores too.
    for path in record_paths(old):
        edit_record(path, lambda record: record["scores"].update(mse=record["scores"]["mse"] * 0.9))
    assert main(["submit", "results"]) == 0
    (table,) = json.loads((BOARD / "leaderboard.json").read_text())["tables"]
    assert len(table["rows"]) == 2


def test_one_refused_row_stops_the_others(results, capsys):
    train(results, "1-1", bindings="mine.weight=2")
    assert "Nothing was submitted" in refusal(capsys, results)


def test_seeds_cannot_be_picked_or_dropped(results, capsys):
    first, second, third = record_paths(results)
    assert "was left out" in refusal(capsys, first.parent, second.parent)
    third.unlink()
    assert "is unfinished" in refusal(capsys, results)
    shutil.rmtree(first.parent)
    assert "--seeds 2" in refusal(capsys, results)


def test_a_resubmission_may_only_add(results, trained, capsys):
    shutil.rmtree(record_paths(results)[2].parent)
    submit([results], BOARD, {"authors": "The team"})
    (row,) = submit([trained], BOARD, {})
    assert len(record_paths(row)) == len(read_row(row)["udr"]) == 3
    assert read_row(row)["card"]["authors"] == "The team"
    assert "fewer seeds" in refusal(capsys, results)

    changed = shutil.copytree(trained, Path("changed"))
    edit_record(record_paths(changed)[1], lambda record: record["scores"].update(mig=0.99))
    assert "Seed 1 conflicts" in refusal(capsys, changed)
    fail(record_paths(changed)[0])
    assert "Seed 0 conflicts" in refusal(capsys, changed)


def test_bad_flags_and_missing_files_are_refused(results, capsys):
    assert "at least 1" in refusal(capsys, results, "--settings-tried", "0")
    Path("taken").write_text("")
    assert "--to" in refusal(capsys, results, "--to", "taken")
    Path("outside").mkdir()
    (BOARD / "records").mkdir(parents=True)
    (BOARD / "records/patches").symlink_to(Path("outside").resolve())
    assert "through a link" in refusal(capsys, results)
    record_paths(results)[1].with_name("weights.pt").unlink()
    assert "weights.pt is missing" in refusal(capsys, results)


def test_evaluate_stores_udr_and_references_for_the_whole_row_and_rewrites_no_record(results, capsys):
    before, seed = snapshot(results), record_paths(results)[0].parent
    assert main(["evaluate", str(seed)]) == 2
    assert main(["evaluate", str(seed), "--udr"]) == 0
    assert main(["evaluate", "results", "--references"]) == 0
    assert before.items() < snapshot(results).items()
    assert "random codes" in capsys.readouterr().out
    stored, submitted = read_row(seed.parent), read_row(submit([results], BOARD, {})[0])
    assert len(stored["udr"]) == 3
    assert (stored["udr"], stored["references"]) == (submitted["udr"], submitted["references"])
    assert main(["evaluate", "results", "--metrics", "sap", "--references"]) == 0
    assert "sap" in read_row(seed.parent)["references"]["exact"]


def test_a_model_with_its_own_networks_is_counted_and_marked_whatever_its_record_says(results, capsys):
    @dbench.register_model("backbone")
    class Backbone(dbench.Model):
        def __init__(self, context):
            super().__init__(context)
            self.layer = torch.nn.Linear(16 * 16 * 3, context.latent_size)

        def encode(self, images):
            return self.layer(images.flatten(1))

        def loss(self, batch, step):
            return dbench.Losses((self.encode(batch).std(0) - 1).square().mean())

    (record,) = dbench.run("backbone", "patches", protocol="quick", metrics="mig", out="own")
    count = (16 * 16 * 3 + 1) * record["networks"]["latent_size"]
    (path,) = record_paths(Path("own"))
    edit_record(path, lambda record: record["parameters"].update(own_networks=False))
    assert "its parameters are" in refusal(capsys, "own")
    assert main(["verify", "own", "--rescore"]) == 1

    edit_record(path, lambda record: record.pop("parameters"))
    assert main(["verify", "own", "--rescore"]) == 0
    assert "the networks of backbone" in capsys.readouterr().out.splitlines()[-1]
    assert main(["submit", "own"]) == 0
    assert records_of(BOARD)[0]["parameters"] == {"count": count, "own_networks": True}
    (card,) = BOARD.glob("records/*/*/*/README.md")
    assert f"Parameters: {count:,}, with networks of its own" in card.read_text()
    assert "backbone (own networks)" in (BOARD / "tables/patches-quick.md").read_text()
