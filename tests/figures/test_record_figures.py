import numpy as np
import pytest

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.figures import hyperparameter
from dbench.figures._plotting import choose_seeds
from dbench.metrics.contract import NotApplicable
from dbench.reporting.tables import build_tables
from dbench.results.record import failed_record, new_record
from dbench.results.row import RANKS

CODE = {"version": 1, "source_digest": None, "settings": {}}
DIRECTIONS = {"mse": False, "dcimig": True}


def record(seed, value, scores=DIRECTIONS, steps=10, **settings):
    """A run with `value` for every score, or a failed one for None."""
    spec = RunSpec(
        model=CODE | {"name": "mine", "supervision": "unsupervised", "settings": settings, "overrides": {}},
        dataset={"name": "xy", "fingerprint": "f", "settings": {}, "overrides": {}},
        protocol={"name": "quick", "custom": False, "overrides": {}},
        networks=CODE | {"name": "conv", "latent_size": 2},
        training={"steps": steps},
        evaluation={"rows": 10, "overrides": {}},
        seed=seed,
    )
    if value is None:
        return failed_record(spec, 1, "diverged")
    metrics = {
        name: CODE | {"scores": {name: {"higher_is_better": DIRECTIONS[name], "headline": True}}}
        for name in scores
    }
    return new_record(spec) | {"scores": dict.fromkeys(scores, value), "metrics": metrics}


def chosen(records, by=None):
    return [choice.record["seed"] for choice in choose_seeds(build_tables(records)[0].rows[0], RANKS, by)]


def compare(records):
    return hyperparameter.compare(build_tables(records)[0])


def test_seeds_are_ranked_in_the_direction_of_their_score():
    records = [record(seed, value) for seed, value in enumerate([0.5, 0.9, 0.1, 0.7, None])]
    assert chosen(records) == chosen(records, "dcimig") == [1, 0, 2]
    assert chosen(records, "mse") == [2, 3, 1]
    assert choose_seeds(build_tables(records)[0].rows[0], ["best"], "mse")[0].reason == (
        "seed 2, best of 4 by mse ↓ = 0.1 (1 more failed or lack it)"
    )


def test_ties_go_to_the_lower_seed():
    records = [record(seed, value) for seed, value in enumerate([0, 1, 1, 1, 0])]
    assert chosen(records[::-1]) == [1, 1, 0]


def test_without_scores_the_first_trained_seed_is_drawn():
    assert chosen([record(0, None), record(1, 1, scores=()), record(2, 1, scores=())]) == [1]


def test_an_unknown_score_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean dcimig"):
        chosen([record(0, 1)], "dcimg")


def test_a_sweep_shows_mean_and_standard_error_in_the_order_of_the_setting():
    records = [record(seed, alpha + seed, alpha=alpha) for alpha in (10, 0.01, 2) for seed in (0, 2)]
    axes = compare(records)["mine-alpha"][1].axes[0]
    means, _, (bars,) = axes.containers[0]
    assert means.get_xydata() == pytest.approx(np.array([[0.01, 1.01], [2, 3], [10, 11]]))
    assert [np.ptp(bar[:, 1]) for bar in bars.get_segments()] == pytest.approx([2, 2, 2])
    assert (axes.get_xscale(), axes.get_xlabel(), axes.get_ylabel()) == ("log", "alpha", "mse ↓")


def test_a_line_joins_only_rows_that_agree_in_all_else():
    figures = compare([record(0, a * b, a=a, b=b) for a in (1, 2) for b in (3, 5)])
    assert set(figures) == {"mine-a", "mine-b"}
    figure = figures["mine-a"][1]
    assert [list(one[0].get_ydata()) for one in figure.axes[0].containers] == [[3, 6], [5, 10]]
    assert [text.get_text() for text in figure.legends[0].texts] == ["mine (b=3)", "mine (b=5)"]


def test_settings_that_are_not_numbers_become_categories():
    figure = compare([record(0, 1, kind=kind) for kind in (None, r"$\nope{$", 10, 9, [1, 2])])["mine-kind"][1]
    figure.draw_without_rendering()
    labels = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert labels == [r"$\nope{$", "None", "[1, 2]", "9", "10"]


def test_a_row_may_lack_a_score_and_failures_are_counted():
    records = [record(0, 1, a=1), record(1, None, a=1), record(0, 2, scores=["mse"], a=2)]
    figure = compare(records)["mine-a"][1]
    assert [len(axes.containers[0][0].get_xdata()) for axes in figure.axes] == [2, 1]
    assert figure.get_suptitle().endswith("not shown: 1")


def test_rows_trained_on_other_budgets_are_not_compared():
    with pytest.raises(NotApplicable):
        compare([record(0, 1, a=1), record(0, 2, a=2, steps=20)])
