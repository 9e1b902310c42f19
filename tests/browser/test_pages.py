"""What a person does with the pages, at the width of a phone and of a laptop."""

import numpy as np
import pytest
from playwright.sync_api import expect

expect.set_options(timeout=60_000)
WIDTHS = [390, 1300]


def tab(page, name):
    return page.get_by_role("navigation", name="Model").get_by_role("link", name=name)


@pytest.mark.parametrize("width", WIDTHS)
def test_from_the_front_page_to_the_tensor_that_changed_most(site, open_page, assert_fits, width):
    page = open_page(width, color_scheme="dark" if width == 390 else "light")
    page.goto(site.url)
    assert_fits(page, "front")
    expect(page.get_by_role("row").filter(has_text="team/tiny")).to_contain_text("% saved")
    page.get_by_role("link", name="team/tiny").click()
    expect(page.get_by_role("heading", name="A tiny model")).to_be_visible()
    assert_fits(page, "overview")

    tab(page, "Compare").click()
    page.get_by_role("combobox", name="From").select_option("v1")
    page.get_by_role("combobox", name="To").select_option("v3")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#most a")).to_have_text(site.changed_most)
    expect(page.locator("#most a")).to_be_in_viewport()
    expect(page.locator("#tensors td.name").first).to_have_text(site.changed_most)
    assert_fits(page, "compare")
    page.locator(".heat-11").click()
    expect(page.locator("#tensors td.name")).to_have_text([site.changed_most])

    tab(page, "Drift").click()
    expect(page.locator(".heat tr:has(.heat-11) th")).to_have_text("model.layers.17")
    expect(page.get_by_text("Moved most")).to_contain_text("model.layers.17,")
    assert_fits(page, "drift")
    for name in ["Files", "Tensors", "Revisions", "Tags"]:
        tab(page, name).click()
        expect(tab(page, name)).to_have_attribute("aria-current", "page")
        assert_fits(page, name.lower())
    page.get_by_role("link", name="History").first.click()
    expect(page.get_by_text("Made for")).to_be_visible()
    assert_fits(page, "history")


def test_the_keyboard_is_enough(site, open_page):
    page = open_page()

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    page.goto(site.url)
    for link in [page.get_by_role("link", name="team/tiny"), tab(page, "Compare")]:
        tab_to(link)
        page.keyboard.press("Enter")
    tab_to(page.get_by_role("combobox", name="From"))
    page.keyboard.type("v1")
    tab_to(page.get_by_role("button", name="Compare"))
    page.keyboard.press("Enter")
    expect(page.locator("#most a")).to_have_text(site.changed_most)
    assert "old=v1" in page.url
    page.wait_for_load_state()
    page.keyboard.type("/layers.17.*down\n")
    expect(page.locator("#tensors td.name")).to_have_text([site.changed_most])


def test_a_page_that_waits_fills_itself_in(site, open_page):
    """The first answer is made to look as it does when a job is slow."""
    page, address = open_page(), f"{site.url}/team/tiny/-/compare?old=v1"

    def make_it_wait(route):
        answer = route.fetch()
        head, _, rest = answer.text().partition('<div id="result"')
        waiting = '<div id="result" aria-busy="true"></div></div></main>'
        route.fulfill(response=answer, body=head + waiting + rest.rpartition("</main>")[2])

    page.route(lambda url: url == address, make_it_wait, times=1)
    page.goto(address)
    expect(page.locator("#most a")).to_have_text(site.changed_most)


def test_it_works_without_scripts(site, open_page):
    page = open_page(java_script_enabled=False)
    page.goto(f"{site.url}/team/tiny/-/revisions")
    page.get_by_role("button", name="Compare the chosen").click()
    expect(page.locator("#most a")).to_have_text(site.changed_most)


def test_a_card_runs_nothing_and_shows_only_its_own_pictures(site, open_page, assert_fits):
    elsewhere = site.url.replace("127.0.0.1", "localhost")
    mark = "document.title = 'ran'"
    card = f"""# Odd
<script>{mark}</script><img src=x onerror="{mark}"><link rel=stylesheet href={elsewhere}/a>
<iframe src={elsewhere}/b></iframe><meta http-equiv=refresh content="0; {elsewhere}/c">

![badge]({elsewhere}/d.png) ![plot](plot.gif) {"long" * 200}
"""
    name = f'<img src=x onerror="{mark}">'
    site.commit("odd", {name: np.ones(4, np.float32)}, "-m", name, card=card)
    page = open_page(390)
    page.goto(f"{site.url}/odd")
    assert_fits(page, "card")
    expect(page.get_by_alt_text("plot")).to_have_js_property("naturalWidth", 1)
    assert page.get_by_alt_text("badge").get_attribute("src") is None
    assert page.title() != "ran"
    tab(page, "Tensors").click()
    expect(page.locator("td.name")).to_have_text(name)

    tab(page, "Files").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="README.md").click()
    assert download.value.path().read_text() == card


@pytest.mark.parametrize("width", WIDTHS)
def test_every_column_of_diff_html_is_on_the_page(site, open_page, assert_fits, width):
    report = site.home / "diff.html"
    site.run("diff", "team/tiny@v1", "team/tiny@v3", "--html", report)
    page = open_page(width)
    page.goto(report.as_uri())
    page.get_by_role("button", name="Relative L2").click()
    expect(page.locator("#tensors td.name").first).to_have_text(site.changed_most)
    expect(page.get_by_text("32 of 32 rows changed")).to_be_visible()
    assert_fits(page, "report")
