"""What became of each factor, from records alone."""

import json

import pytest

from dbench.contributing.submit import card_as_markdown
from dbench.reporting.collection import collect
from dbench.reporting.formats import markdown_files, site_files
from dbench.reporting.pages import lay_out
from dbench.reporting.terminal import WIDTH, format_factors
from dbench.results.record import UnreadableRecord, read_record
from dbench.results.row import Row
from tests.reporting.records import MARKUP, card, record, seeds, store


def scored(seed, shape, held=None, name="shape"):
    """A seed whose latent for scale also holds `held` of the other factor."""
    others = {name: {"alone": 0.8, "information": held}} if held else {}
    factors = [
        {"name": "scale", "latent": 4, "alone": 0.98, "together": 1.0, "others": others},
        {"name": name, "latent": 1, "alone": shape[0], "together": shape[1], "others": {}},
    ]
    made = record("dae", seed, {"dcimig": 0.5 + seed / 100, "recovery": (0.98 + shape[0]) / 2})
    about = {"recovery": {"higher_is_better": True, "range": [0, 1], "headline": True}}
    entry = {"scores": about, "settings": {"max_rows": 15000}, "factors": {"test": factors}}
    made["metrics"]["recovery"] = made["metrics"]["dcimig"] | entry
    return made


ROW = [scored(0, (0.4, 1.0), 0.7), scored(1, (0.4, 1.0), 0.7), scored(2, (1.0, 1.0)), scored(3, (0.0, 0.2))]
WORDS = "shares one with scale in 2; own latent in 1; not learnt in 1"


def test_rows_with_and_without_it_share_a_table_that_the_papers_score_ranks(tmp_path):
    store(tmp_path, [*ROW, record("dae", 4, {"dcimig": 0.5}), *seeds("vae", [0.8, 0.9])])
    board = lay_out(collect([tmp_path]))
    (page,) = board.pages
    assert [row.label for row in page.table.rows] == ["vae", "dae"]
    assert page.rows[0].factors is None
    for text in (
        site_files(board)["tables/xyc-quick.html"],
        markdown_files(board)["tables/xyc-quick.md"],
        card_as_markdown(page.table.rows[1], card(), None),
    ):
        assert text.count("What became of each factor, in 4 of 5 seeds") == 1
        assert WORDS in text
        assert "0.45 ± 0.21" in text


def test_one_seed_names_its_latents():
    assert "shape z1 0.40 1.00 shares one with scale" in " ".join(format_factors(ROW[:1]).split())
    assert format_factors(seeds("vae", [0.8])) == ""


def test_a_factors_name_stays_text(tmp_path):
    made = [scored(seed, (0.4, 1.0), 0.7, MARKUP) for seed in range(2)]
    for path, one in zip("ab", made, strict=True):
        (tmp_path / path).mkdir()
        (tmp_path / path / "result.json").write_text(json.dumps(one))
    board = lay_out(collect([tmp_path]))
    for text in (site_files(board)["tables/xyc-quick.html"], markdown_files(board)["tables/xyc-quick.md"]):
        assert "&lt;script&gt;" in text
        assert "<img src=x>" not in text
    for text in (format_factors(made), card_as_markdown(Row(made), card(), None)):
        assert "\x1b" not in text
    assert max(map(len, format_factors(made).splitlines())) <= WIDTH


@pytest.mark.parametrize("change", [{"alone": 1.5}, {"latent": "z"}, {"others": {"scale": 1}}])
def test_a_record_with_impossible_values_is_refused(tmp_path, change):
    made = scored(0, (0.4, 1.0))
    made["metrics"]["recovery"]["factors"]["test"][1] |= change
    (tmp_path / "result.json").write_text(json.dumps(made))
    with pytest.raises(UnreadableRecord, match="factors"):
        read_record(tmp_path / "result.json")
