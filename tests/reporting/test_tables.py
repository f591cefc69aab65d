import random

import pytest

from dbench.reporting import views
from dbench.reporting.overview import overview_views, published_views
from dbench.reporting.tables import build_tables
from dbench.reporting.terminal import WIDTH, format_records
from tests.reporting.records import noisy, on_split, record, seeds


def texts(view):
    return {
        line[0].text: dict(zip(view.headings, (cell.text for cell in line), strict=True))
        for line in [*view.lines, *view.references]
    }


def test_failures_are_counted_and_never_averaged():
    failed = record("dae", 2, failed=True) | {"scores": {"dcimig": 0.0}}
    shown = format_records([*seeds("dae", [0.7, 0.9]), failed, record("vae", failed=True)])
    for expected in (
        "2 of 3",
        "0 of 1",
        "0.800 ± 0.100",
        "dcimig ↑",
        "seed 2 at step 7 (the loss became nan)",
    ):
        assert expected in shown


def test_a_score_that_some_seeds_lack_shows_its_own_n():
    (table,) = build_tables([*seeds("dae", [0.7, 0.9]), record("dae", 2, {"mse": 0.0008})])
    line = texts(views.all_seeds(table))["dae"]
    assert (line["n"], line["dcimig ↑"], line["mse ↓"]) == ("3", "0.800 ± 0.100 (n=2)", "0.00080 (n=1)")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"dataset__fingerprint": "f" * 64}, "fingerprint=ffff"),
        ({"dataset__settings": {"holdout": {"x": [0, 1]}}}, "dataset.holdout"),
        ({"dataset": "xyc-rendered"}, "xyc-rendered"),
        ({"protocol": "paper"}, "paper"),
        (
            {"protocol__custom": True, "protocol__overrides": {"training.steps": 9}},
            "custom, training.steps=9",
        ),
        ({"training__steps": 999}, "training.steps=999"),
        ({"training__batch_size": 8}, "training.batch_size=8"),
        ({"training__components": 32}, "training.components=32"),
        ({"training__reconstruction": "squared_error"}, "training.reconstruction=squared_error"),
        ({"networks__settings__hidden": 99}, "conv.hidden=99"),
        ({"networks__latent_size": 9}, "networks.latent_size=9"),
        ({"evaluation__rows": 99}, "evaluation.rows=99"),
        ({"model__supervision": "pairs"}, "pairs"),
        ({"metrics__dcimig__version": 2}, "dcimig.version=2"),
        ({"metrics__dcimig__source_digest": "abcdef123"}, "dcimig.source=abcdef12"),
        ({"metrics__dcimig__settings__bins": 20}, "dcimig.bins=20"),
        ({"metrics__dcimig__scores__dcimig__higher_is_better": False}, "id="),
    ],
)
def test_incomparable_records_never_share_a_table(change, named):
    tables = build_tables([*seeds("dae", [0.1, 0.2]), *seeds("vae", [0.3], **change)])
    assert [len(table.rows) for table in tables] == [1, 1]
    assert len({table.name for table in tables}) == len({table.title for table in tables}) == 2
    assert named in next(table.title for table in tables if table.rows[0].label == "vae")


def test_seeds_scored_by_two_versions_of_a_metric_are_not_averaged():
    newer = record("dae", 2, {"dcimig": 0.9}, metrics__dcimig__version=2)
    tables = build_tables([*seeds("dae", [0.1, 0.2]), newer])
    assert [table.rows[0].values for table in tables] == [{"dcimig": [0.1, 0.2]}, {"dcimig": [0.9]}]
    assert all("dcimig.version" in views.cautions(table)[0] for table in tables)


def test_rows_with_other_metrics_or_optimisers_share_a_table():
    assert (
        len(build_tables([*seeds("dae", [0.1]), *seeds("vae", [0.2], "mse", training__learning_rate=1.0)]))
        == 1
    )


def test_labels_say_just_enough():
    (table,) = build_tables(
        [
            record("dae"),
            record("dae", model__overrides={"dae.euler": False}, model__settings__euler=False),
            record("vae"),
            record("vae", model__version=2),
            record("mine", model__source_digest="a" * 64),
            record("mine", model__source_digest="b" * 64),
            record("wae"),
            record("wae", networks__version=2),
        ]
    )
    assert [row.label for row in table.rows] == [
        "dae",
        "dae (euler=False)",
        "mine (source=aaaaaaaa)",
        "mine (source=bbbbbbbb)",
        "vae (version=1)",
        "vae (version=2)",
        "wae (networks.version=1)",
        "wae (networks.version=2)",
    ]


def test_rows_are_sorted_by_the_score_that_most_have_and_a_column_has_one_precision():
    scores = {"ae": (0.0021, 0.02), "dae": (0.8, 0.0008), "vae": (0.5, 0.003)}
    records = [record(model, 0, {"mse": mse, "dcimig": dcimig}) for model, (dcimig, mse) in scores.items()]
    (table,) = build_tables([record("aa", failed=True), *records])
    assert [[cell.text for cell in line[:4]] for line in views.all_seeds(table).lines] == [
        ["dae", "1", "0.800", "0.00080"],
        ["vae", "1", "0.500", "0.00300"],
        ["ae", "1", "0.002", "0.02000"],
        ["aa", "0 of 1", "–", "–"],
    ]
    (table,) = build_tables([*records, record("wae", 0, {"mse": 0.001})])
    assert [row.label for row in table.rows] == ["dae", "wae", "vae", "ae"]


def test_the_usual_main_score_stands_next_to_a_held_out_readout():
    records = on_split("ae", "random", 0.5)
    for one in records:
        one["scores"] |= dict.fromkeys(["z_diff", "mse", "dcimig", "readout"], 0.5)
    (table,) = build_tables(records)
    assert [one.score for one in table.first_columns[:2]] == ["oos/readout", "dcimig"]


def test_terminal_tables_fit_and_ignore_the_order_of_records():
    records = [*noisy("dae", 3, 0.8, protocol="smoke"), *noisy("long_name_" * 9, 3, 0.3, protocol="smoke")]
    shown = format_records(records)
    random.Random(0).shuffle(records)
    assert format_records(records + records[:1]) == shown
    assert max(map(len, shown.splitlines())) <= WIDTH
    assert "meaningless" in shown and "gf_score ↓" in shown and "completeness" not in shown


def test_best_of_n_is_one_seed_with_the_best_total():
    scores = [(0.9, 0.1, 0.001), (0.6, 0.7, 0.9), (0.1, 0.8, 0.1)]
    names = ("dcimig", "jemmig", "mse")
    (table,) = build_tables(
        record("dae", seed, dict(zip(names, one, strict=True))) for seed, one in enumerate(scores)
    )
    view = views.best_of_n(table)
    line = texts(view)["dae"]
    assert (line["seed"], line["dcimig ↑"], line["jemmig ↑"], line["mse ↓"]) == (
        "1",
        "0.600",
        "0.700",
        "0.900",
    )
    assert "uses the labels" in view.title


def test_best_of_n_lowers_an_error_when_there_is_nothing_to_raise():
    (table,) = build_tables(seeds("ae", [0.3, 0.1, 0.2], "mse"))
    assert texts(views.best_of_n(table))["ae"]["seed"] == "1"


def test_overview_ranks_and_the_change_from_xy_to_xycs():
    records = [
        *seeds("dae", [0.7, 0.9], dataset="xy"),
        *seeds("dae", [0.5, 0.7], dataset="xycs"),
        *seeds("vae", [0.9, 0.9], dataset="xy"),
        *seeds("vae", [0.1, 0.1], dataset="xycs"),
        *seeds("ae", [0.3, 0.3], dataset="xycs"),
    ]
    ranking, change = map(texts, overview_views(build_tables(records)))
    assert {name: list(line.values())[1:] for name, line in ranking.items()} == {
        "dae": ["1.5", "2.0", "1.0"],
        "vae": ["1.5", "1.0", "2.0"],
    }
    assert change["dae"]["dcimig ↑"] == "-0.200 ± 0.141 (-25%)"
    assert "ae" not in change


def two_models(dataset, **changes):
    return [
        *seeds("dae", [0.7], dataset=dataset, **changes),
        *seeds("vae", [0.1], dataset=dataset, **changes),
    ]


def test_overview_mixes_neither_protocols_nor_metric_versions():
    assert overview_views(build_tables([*two_models("xy"), *two_models("xycs", protocol="paper")])) == []
    rescored = two_models("xycs", metrics__dcimig__version=2)
    assert [view.title for view in overview_views(build_tables([*two_models("xy"), *rescored]))] == [
        "Mean rank on xy, xycs: quick"
    ]


def test_published_figures_stand_apart_with_their_source():
    (view,) = published_views(*build_tables([record(dataset="3dshapes-rendered")]))
    assert texts(view)["vae"]["dcimig ↑"] == "0.22"
    assert "gf_score ↓" not in view.headings and not view.lines
    assert "the real 3dshapes" in view.title and "Cha and Thiyagalingam" in view.notes[0]
    assert published_views(*build_tables([record(protocol="smoke")])) == []
    assert published_views(*build_tables([record(dataset="mine")])) == []


def test_overview_follows_a_model_whose_label_differs_between_tables():
    records = [*two_models("xy"), *seeds("dae", [0.9], dataset="xy", model__version=2), *two_models("xyc")]
    (ranking,) = map(texts, overview_views(build_tables(records)))
    assert {name: line["overall ↓"] for name, line in ranking.items()} == {"dae": "1.0", "vae": "2.0"}


def test_only_models_that_share_datasets_are_ranked_across_them():
    entered = {"dae": "abcx", "vae": "abc", "ae": "a", "additive": "xy", "masked": "xy", "pca": "z"}
    records = [record(model, dataset=dataset) for model, datasets in entered.items() for dataset in datasets]
    assert [(view.headings[2:], list(texts(view))) for view in overview_views(build_tables(records))] == [
        (["a ↓", "b ↓", "c ↓"], ["dae", "vae"]),
        (["x ↓", "y ↓"], ["additive", "masked"]),
    ]


def test_equal_means_share_their_rank():
    means = {"dae": 0.9, "vae": 0.9, "ae": 0.1}
    records = [one for model in means for data in "ab" for one in seeds(model, [means[model]], dataset=data)]
    (ranking,) = map(texts, overview_views(build_tables(records)))
    assert [ranking[model]["a ↓"] for model in means] == ["1.5", "1.5", "3.0"]
