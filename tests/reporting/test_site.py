import pytest

pytestmark = pytest.mark.slow


def test_tables_sort_best_first_and_keep_references_last(page, study):
    page.goto((study / "index.html").as_uri())
    page.get_by_role("link", name="xycs, quick").click()
    table = page.locator("table").first
    best_first = ["dae", "dae (euler=False)", "beta_vae", "vae"]
    for heading, order in (("dcimig", best_first), ("dcimig", best_first[::-1])):
        table.get_by_role("button", name=heading).click()
        assert table.locator("tbody th").all_inner_texts() == [*order, "exact codes", "random codes"]
    table.get_by_role("button", name="mse").click()
    assert table.locator("tbody th").all_inner_texts()[3] == "dae"


def test_a_rows_link_opens_it_to_its_seeds_command_and_traversal(page, study):
    page.goto((study / "index.html").as_uri())
    page.get_by_role("link", name="beta_vae", exact=True).first.click()
    assert page.locator(".row:target tbody th").all_inner_texts() == list("01234567")
    page.locator("summary").get_by_text("dae Disentangling").click()
    page.locator("table").first.get_by_role("link", name="dae", exact=True).click()
    row = page.locator(".row:target[open]")
    assert "--model dae --dataset xy --protocol quick --seeds 8" in row.locator("pre").inner_text()
    assert "Seed 0" in row.locator("figcaption").inner_text()
    assert row.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 240


def test_on_a_phone_cards_show_every_column_and_boxplots_can_be_read(page, study):
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto((study / "index.html").as_uri())
    assert page.locator(".datasets .scroll").evaluate_all(
        "all => all.map(one => one.scrollWidth - one.clientWidth)"
    ) == [0, 0]
    page.goto((study / "tables" / "xy-quick.html").as_uri())
    assert page.locator("svg text").first.bounding_box()["height"] >= 12
    assert page.locator("dd").get_by_text("Higher is better").first.is_visible()


@pytest.mark.parametrize("width", [360, 1400])
def test_no_page_is_wider_than_the_screen_or_runs_a_records_text(page, study, markup, splits, width):
    page.set_viewport_size({"width": width, "height": 800})
    for path in [*study.rglob("*.html"), *markup.rglob("*.html"), *splits.rglob("*.html")]:
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert "dbench" in page.title()
