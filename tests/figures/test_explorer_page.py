"""The explorer in Chromium, offline."""

import pytest

from tests.figures.specimens import (
    ANGLE,
    SPECIMEN,
    SPECIMENS,
    embedded,
    explored,
    samples,
    write_pictures,
    write_spectra,
)
from tests.isolation import forgetting_plugins

pytestmark = pytest.mark.slow

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explorers")
    with forgetting_plugins():
        return {
            "images": explored("exact", write_pictures(folder / "all")),
            "partly labelled": explored("vectors", write_pictures(folder / "half", slice(0, None, 2))),
            "bare": explored("blind", write_pictures(folder / "none", slice(0))),
            "spectra": explored("exact", write_spectra(folder / "spectra.csv"), "--protocol", "components"),
        }


def pointed(page):
    """The name that is shown, and its facts."""
    names, values = (page.locator(f"#sample {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return page.locator("#sample p").inner_text(), dict(zip(names, values, strict=True))


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
@pytest.mark.parametrize("kind", ["images", "partly labelled", "bare", "spectra"])
def test_it_fits_asks_for_nothing_and_keeps_names_as_text(page, files, kind, size):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("dialog", lambda dialog: requests.append(dialog.message))
    page.set_viewport_size(size)
    page.goto(files[kind].as_uri())
    for summary in page.locator("summary").all():
        summary.click()
    assert [one for one in requests if not one.startswith("data:")] == [files[kind].as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert page.locator("[onclick], [onerror]").count() == 0 and page.locator("script").count() == 3
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("#plot .dot").count() == 120 and page.locator(".caution").first.is_visible()
    assert page.locator("input[type=range]").count() == (0 if kind == "bare" else 2)
    assert pointed(page)[0].startswith("<b onclick=alert(3)>")
    assert ("no label" in page.locator("#key").inner_text()) == (kind == "partly labelled")


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_pointing_at_a_dot_shows_its_image_name_and_labels(page, files, size):
    page.set_viewport_size(size)
    page.goto(files["images"].as_uri())
    page.get_by_label("Across").select_option(label=f"z0: {SPECIMEN}")
    page.locator("#up").select_option(label=f"z1: {ANGLE}")
    page.locator("#plot").scroll_into_view_if_needed()
    centres = "dots => dots.map(dot => dot.getBoundingClientRect()).map(box => [box.x + 3, box.y + 3])"
    top_right = max(page.locator("#plot .dot").evaluate_all(centres), key=lambda at: at[0] - 9 * at[1])
    page.mouse.move(*top_right)
    name, facts = pointed(page)
    assert (facts[SPECIMEN], facts[ANGLE]) == (SPECIMENS[2], "-60")
    assert name in [f"{one[0]}.png" for one in samples() if one[1:3] == (SPECIMENS[2], -60)]
    picture = embedded(files["images"], "pictures")["each"][embedded(files["images"])["names"].index(name)]
    assert page.locator("#sample img").get_attribute("src").endswith(picture)


def test_everything_works_by_keyboard_alone(page, files):
    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    page.goto(files["images"].as_uri())
    card = next(one for one in embedded(files["images"])["cards"] if one["name"] == "z1")
    frames, shown = embedded(files["images"], "pictures")["each"], page.locator("#z1 .frame img")
    tab_to("[type=radio]")
    page.keyboard.press("ArrowRight")
    assert shown.get_attribute("src").endswith(frames[card["frames"][1] + card["ownSteps"][1]])
    tab_to("#z1 input")
    for key, step in (("Home", 0), ("ArrowRight", 1), ("End", 9)):
        page.keyboard.press(key)
        assert shown.get_attribute("src").endswith(frames[card["frames"][1] + step])
    assert not page.locator("#dead li").first.is_visible()
    tab_to("#dead summary")
    page.keyboard.press("Enter")
    assert page.locator("#dead li").first.is_visible()
    tab_to("#colour")
    for key, text in (("End", ""), ("ArrowUp", f"{ANGLE}\n-60\n75"), ("Home", SPECIMEN)):
        page.keyboard.press(key)
        assert page.locator("#key").inner_text().startswith(text)
    tab_to("#key button")
    page.keyboard.press("Space")
    specimen = page.locator("#key [aria-pressed=true]").inner_text()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Home")
    reached = set()
    for _ in range(45):
        reached.add(page.locator("#sample p").inner_text())
        page.keyboard.press("ArrowRight")
    assert reached == {f"{one[0]}.png" for one in samples() if one[1] == specimen}


def test_a_curve_follows_its_slider_over_its_own_axis(page, files):
    def heights():
        points = page.locator("#z1 .frame polyline").last.get_attribute("points").split()
        return [float(point.split(",")[1]) for point in points]

    page.goto(files["spectra"].as_uri())
    assert {"nm", "400", "500"} <= set(page.locator("#z1 .frame text").all_text_contents())
    page.locator("#z1 input").fill("0")
    before = heights()
    page.locator("#z1 input").fill("9")
    assert [now > then for now, then in zip(heights(), before, strict=True)] == [False] * 4 + [True] * 4 + [
        False
    ] * 4
    before = heights()
    page.get_by_label("Subtract the average").check()
    assert heights() != before
    page.get_by_label("Show from").fill("436")
    page.keyboard.press("Enter")
    assert len(heights()) == 6
