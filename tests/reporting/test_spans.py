"""Tables side by side, rows that saw labels, and rows that were trained elsewhere."""

import csv
import re
from typing import get_args

import pytest
from scipy import stats

from dbench.cli.main import main
from dbench.datasets.named_splits import SplitName
from dbench.reporting import views
from dbench.reporting.collection import collect
from dbench.reporting.pages import lay_out
from dbench.reporting.spans import SPLIT_MEANINGS
from tests.reporting.records import on_split, seeds, store, store_row
from tests.reporting.test_collection import search


def shown(view):
    marks = {"best": "*", "tied": "†", None: ""}
    return [[cell.text + marks[cell.mark] for cell in line] for line in [*view.lines, *view.references]]


def latex(capsys, *words):
    assert main(["leaderboard", *map(str, words)]) == 0
    return capsys.readouterr().out


def test_one_table_and_one_figure_span_the_splits(splits):
    (page,) = lay_out(collect([splits.parent / "records"])).spans
    view = page.views[0]
    assert view.full_headings[2:] == [
        ("full data", "readout ↑"),
        ("random", "oos/readout ↑"),
        ("extrapolation", "oos/readout ↑"),
    ]
    assert shown(view) == [
        ["dae", "3", "0.900 ± 0.006*", "0.800 ± 0.006*", "-0.400 ± 0.006"],
        ["vae", "3", "0.700 ± 0.006", "0.600 ± 0.006", "0.100 ± 0.006*"],
        ["s2_vae (1,000 labels)", "3", "0.950 ± 0.006", "0.940 ± 0.006", "0.300 ± 0.006"],
        ["supervised (all labels)", "3", "0.980 ± 0.006", "0.970 ± 0.006", "0.500 ± 0.006"],
    ]
    assert len(view.references) == 1
    assert [len(panel.strips) for panel in page.boxplots.panels] == [4, 4, 4]
    assert len({tuple(panel.ticks) for panel in page.boxplots.panels}) == 1
    for suffix in ("md", "html", "tex", "csv"):
        assert "0.4" in (splits / f"tables/xyc-quick-splits.{suffix}").read_text()
    assert "$-$0.400" in (splits / "tables/xyc-quick-splits.tex").read_text()
    assert list(SPLIT_MEANINGS) == list(get_args(SplitName))
    assert "tables/xyc-quick-splits.md" in (splits / "README.md").read_text()


def test_a_tuned_row_joins_the_rows_that_were_given_its_settings(tmp_path):
    tuned = {"model__overrides": {"dae.alpha": 2.0}, "model__settings__alpha": 2.0}
    store_row(
        tmp_path, on_split("dae", None, 0.9, **tuned), search=search() | {"space": {"dae.alpha": [1, 2]}}
    )
    store(tmp_path, on_split("ae", None, 0.1))
    for split in ("random", "composition"):
        store(tmp_path, [*on_split("dae", split, 0.5, **tuned), *on_split("dae", split, 0.2)])
    (page,) = lay_out(collect([tmp_path])).spans
    assert [[cell.split(" ±")[0] for cell in line[2:]] for line in shown(page.views[0])] == [
        ["0.900", "0.500", "0.500"],
        ["–", "0.200", "0.200"],
    ]
    assert len({line[0] for line in shown(page.views[0])}) == 2


def test_rows_are_ranked_with_those_that_saw_as_many_labels_under_one_ceiling(tmp_path):
    for model, kind, count in (
        ("a", "few", 100),
        ("b", "few", 1000),
        ("c", "few", 1000),
        ("top", "all", 5000),
    ):
        store(tmp_path, seeds(model, [0.8, 0.9], model__supervision=f"{kind}_labels", model__labels=count))
    store(tmp_path, [*seeds("vae", [0.1, 0.2]), *seeds("vae", [0.1], dataset="xy")])
    elsewhere = {"model__supervision": "all_labels", "model__labels": 5000, "model__trained_elsewhere": True}
    store(tmp_path, seeds("big", [0.5, 0.6], **elsewhere))
    ceiling = "top (ceiling, all labels)"
    assert {
        table.name: [line[0] for line in shown(views.all_seeds(table))]
        for table in collect([tmp_path]).tables
    } == {
        "xy-quick": ["vae"],
        "xyc-quick": ["vae", ceiling],
        "xyc-quick-100-labels": ["a", ceiling],
        "xyc-quick-1000-labels": ["b", "c", ceiling],
        "xyc-quick-all-labels": ["top", "big (trained elsewhere)"],
    }


def test_a_row_from_elsewhere_says_so_under_any_name_and_claims_no_budget(tmp_path, capsys):
    elsewhere = {"model__trained_elsewhere": True, "model__takes_steps": False, "timings": {}}
    store(tmp_path, [*seeds("mine", [0.8, 0.9], **elsewhere), *seeds("vae", [0.1, 0.2])])
    row = lay_out(collect([tmp_path])).first.rows[0]
    assert (
        row.label == "mine (trained elsewhere)" and row.command is None and "Training" not in dict(row.facts)
    )
    assert re.search(
        "Trained elsewhere.*: Ours", latex(capsys, tmp_path, "--row", "mine:Ours", "--row", "vae")
    )
    assert main(["compare", "mine", "vae", str(tmp_path)]) == 0


def test_a_latex_table_spans_datasets_and_stars_only_leads_that_pass_the_test(tmp_path, capsys):
    values = {"xy": ([0.80, 0.82, 0.81], [0.1, 0.12, 0.11]), "xyc": ([0.5, 0.9, 0.7], [0.4, 0.8, 0.6])}
    for dataset, (ours, theirs) in values.items():
        assert (stats.ttest_ind(ours, theirs, equal_var=False).pvalue < 0.05) == (dataset == "xy")
        store(tmp_path, [*seeds("dae", ours, dataset=dataset), *seeds("vae", theirs, dataset=dataset)])
    words = [tmp_path, "--table", "xyc-quick", "--table", "xy-quick:X/Y $2$", "--caption", "50% of $x$"]
    words += ["--row", r"vae:$\beta$-VAE", "--row", "dae"]
    text, raw = latex(capsys, *words), latex(capsys, *words, "--latex-names")
    assert r"dae & 3 & \textbf{0.700 $\pm$ 0.115} & $^{*}$\textbf{0.810 $\pm$ 0.006} \\" in text
    assert r"\caption{50\% of \$x\$}" in text and r"\$\textbackslash{}beta\${-}VAE & 3" in text
    assert r"\caption{50% of $x$}" in raw and r"$\beta$-VAE & 3 & $\dagger$0.600" in raw
    assert r"{xyc} & \multicolumn{1}{r}{X/Y $2$}" in raw
    store(tmp_path, seeds("ae", [0.5], dataset="xy"))  # a single seed, which cannot be tested
    assert "^{*}" not in latex(capsys, tmp_path, "--table", "xy-quick")


def test_columns_that_are_not_alike_say_so(tmp_path, capsys):
    store(tmp_path, [*seeds("dae", [0.1, 0.2, 0.3]), *seeds("dae", [0.1, 0.2, 0.3], protocol="paper")])
    store(
        tmp_path, seeds("dae", [0.1, 0.3], dataset="xy", metrics__dcimig__version=2, model__settings__alpha=9)
    )
    text = latex(capsys, tmp_path, "--table", "xyc-quick", "--table", "xyc-paper", "--table", "xy-quick")
    for said in (
        "{xyc, paper}",
        "(n=2)",
        "Settings differ",
        "version or settings of dcimig",
        "reconstruction",
    ):
        assert said in text


def test_a_tables_own_csv_files_hold_its_means_and_its_seeds(splits):
    means, each = (
        list(csv.DictReader((splits / f"tables/xyc-quick-random{end}.csv").read_text().splitlines()))
        for end in ("", "-seeds")
    )
    values = [float(one["oos/readout"]) for one in each if one["label"] == "vae"]
    (mean,) = (one for one in means if (one["label"], one["score"]) == ("vae", "oos/readout"))
    assert values == pytest.approx([0.59, 0.6, 0.61])
    assert (float(mean["mean"]), mean["split"]) == (pytest.approx(0.6), "random")
