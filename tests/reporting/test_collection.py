import json
import shutil

import pytest
from PIL import Image

from dbench.errors import InputError
from dbench.reporting import views
from dbench.reporting.collection import collect
from dbench.reporting.tables import reference_scores
from tests.reporting.records import card, record, references, seeds, store, store_row


def only_row(found):
    ((row,),) = (table.rows for table in found.tables)
    return row


def search(space=None):
    rule = {"rule": "dcimig", "higher_is_better": True, "uses_labels": True, "split": "train"}
    return rule | {"space": space or {}, "trials": [{"settings": {}, "rounds": [{"100": 0.5}]}], "winner": 0}


def test_identical_copies_count_once_and_are_named(tmp_path):
    store(tmp_path / "a", seeds("dae", [0.1, 0.3]))
    store(tmp_path / "b", seeds("dae", [0.1]))
    found = collect([tmp_path, tmp_path / "a"])
    (problem,) = found.problems
    assert only_row(found).values == {"dcimig": [0.1, 0.3]}
    assert [place.within.parts[0] for place in problem.places] == ["a", "b"] and not problem.fault


def test_a_copy_with_more_scores_is_the_one_counted(tmp_path):
    store(tmp_path / "a", seeds("dae", [0.1]))
    store(tmp_path / "b", [record(scores={"dcimig": 0.1, "mse": 0.2})])
    assert only_row(collect([tmp_path])).values == {"dcimig": [0.1], "mse": [0.2]}


@pytest.mark.parametrize(
    "other",
    [
        record(scores={"dcimig": 0.9}),
        record(failed=True),
        record(scores={"dcimig": 0.1}, metrics__dcimig__version=2),
    ],
)
def test_conflicting_copies_are_all_left_out(tmp_path, other):
    store(tmp_path / "a", seeds("dae", [0.1, 0.3]))
    store(tmp_path / "b", [other])
    found = collect([tmp_path])
    assert only_row(found).seeds == [1]
    assert [(len(problem.places), problem.fault) for problem in found.problems] == [(2, True)]


@pytest.mark.parametrize(("text", "reason"), [("{", "not JSON"), ('{"schema_version": 2}', "newer dbench")])
def test_unreadable_records_are_named_without_their_absolute_path(tmp_path, text, reason):
    folder = store(tmp_path, seeds("dae", [0.1, 0.3]))
    (folder / "seed-0" / "result.json").write_text(text)
    found = collect([tmp_path])
    said = found.problems[0].describe()
    assert only_row(found).seeds == [1]
    assert said.startswith(f"xyc/quick/{folder.name}/seed-0/result.json") and reason in said
    shutil.rmtree(folder / "seed-1")
    with pytest.raises(InputError, match=reason):
        collect([tmp_path])


def test_udr_references_and_card_reach_the_table(tmp_path):
    records = seeds("dae", [0.9, 0.3, 0.5])
    udr = {one["id"]: value for one, value in zip(records, [0.1, 0.8, 0.2], strict=True)}
    store_row(tmp_path, records, udr=udr, references=references(0.99, 0.01), card=card(settings_tried=6))
    (table,) = collect([tmp_path]).tables
    assert [cell.text for cell in views.chosen_by_udr(table).lines[0]] == ["dae", "3", "0.800", "1", "0.300"]
    view = views.all_seeds(table)
    assert view.lines[0][-1].text == "6"
    assert [(line[0].text, line[2].text) for line in view.references] == [
        ("exact codes", "0.990"),
        ("random codes", "0.010"),
    ]


def test_outdated_udr_and_references_are_not_shown(tmp_path):
    records = seeds("dae", [0.9, 0.3, 0.5])
    store_row(
        tmp_path, records, udr={one["id"]: 0.5 for one in records[:2]}, references=references(1, 0, version=2)
    )
    found = collect([tmp_path])
    assert views.chosen_by_udr(found.tables[0]) is None and reference_scores(found.tables[0]) == {}
    assert "other seeds" in found.problems[0].describe()


@pytest.mark.parametrize(
    "text", ["[", json.dumps({"schema_version": 1, "configuration_id": "0", "card": card("x")})]
)
def test_a_bad_row_file_is_named_and_costs_no_record(tmp_path, text):
    (store(tmp_path, seeds("dae", [0.1])) / "row.json").write_text(text)
    found = collect([tmp_path])
    assert only_row(found).card == {} and "row.json: ignored" in found.problems[0].describe()


@pytest.mark.parametrize("kind", ["text", "truncated", "link"])
def test_only_a_real_png_is_shown_as_a_traversal(tmp_path, kind):
    path = store(tmp_path / "results", seeds("dae", [0.1])) / "traversal.png"
    Image.radial_gradient("L").save(tmp_path / "other.png")
    if kind == "link":
        path.symlink_to(tmp_path / "other.png")
    else:
        path.write_bytes(b"<svg/>" if kind == "text" else (tmp_path / "other.png").read_bytes()[:200])
    found = collect([tmp_path / "results"])
    assert only_row(found).traversal is None and "traversal.png" in found.problems[0].describe()


@pytest.mark.parametrize(
    ("changes", "tried", "budgets"),
    [
        ({"model__takes_steps": False}, 1, None),
        ({"model__takes_steps": False}, 9, "dae, vae: 1, by dcimig; other (no steps): 9"),
        ({}, 1, "dae, vae: 1, by dcimig; other: 1"),
    ],
)
def test_unequal_tuning_is_named_unless_there_was_nothing_to_tune(tmp_path, changes, tried, budgets):
    for model, score in [("dae", 0.9), ("vae", 0.5)]:
        store_row(tmp_path, seeds(model, [score]), search=search(), card=card(settings_tried=1))
    store_row(tmp_path, seeds("other", [0.1], **changes), card=card(settings_tried=tried))
    (table,) = collect([tmp_path]).tables
    expected = [f"These rows were not tuned alike. Settings tried for {budgets}."] if budgets else []
    assert [text for text in views.cautions(table) if "tuned" in text] == expected


def test_unequal_tuning_is_named_without_a_search_too(tmp_path):
    for model, score, tried in [("dae", 0.9, 30), ("vae", 0.5, 1)]:
        store_row(tmp_path, seeds(model, [score]), card=card(settings_tried=tried))
    (table,) = collect([tmp_path]).tables
    assert "These rows were not tuned alike. Settings tried for dae: 30; vae: 1." in views.cautions(table)


def test_a_winner_is_called_tuned_only_beside_its_untuned_row(tmp_path):
    chosen = {"model__overrides": {"dae.alpha": 0.5}, "model__settings__alpha": 0.5}
    store_row(tmp_path, seeds("dae", [0.9], **chosen), search=search({"dae.alpha": ["log", 0.1, 1.0]}))
    store(tmp_path, seeds("dae", [0.1], model__overrides={"dae.euler": False}, model__settings__euler=False))

    def labels():
        (table,) = collect([tmp_path]).tables
        return [row.label for row in table.rows]

    assert labels() == ["dae", "dae (euler=False)"]
    store(tmp_path, seeds("dae", [0.5]))
    assert labels() == ["dae (tuned)", "dae", "dae (euler=False)"]
