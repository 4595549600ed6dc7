"""vmperf report --html, as headless Chromium shows it."""

import re

import pytest

from browser import Browser
from programs import REPOSITORY
from recordings import HOSTILE_NAME, simulate


@pytest.fixture(scope="module")
def browser():
    with Browser(1400, 1400) as browser:
        yield browser


@pytest.fixture
def page_of(vmperf, tmp_path):
    def make(**settings):
        simulate(tmp_path / "run.vmperf", **settings)
        vmperf("report", tmp_path / "run.vmperf", "--html", tmp_path / "page.html")
        return tmp_path / "page.html"

    return make


def each(browser, selector, read="one.textContent"):
    return browser.evaluate(f"[...document.querySelectorAll('{selector}')].map(one => {read})")


def lines_of(browser, column):
    return each(browser, f"#vm0 [data-column={column}] .line", "one.getAttribute('d')")


def place_in(browser, selector, share=0.5):
    """Scrolls to the first such element, and returns a point at this share of its width."""
    browser.evaluate(f"document.querySelector('{selector}').scrollIntoView({{block: 'center'}})")
    box = each(browser, selector, "one.getBoundingClientRect().toJSON()")[0]
    return box["left"] + share * box["width"], box["top"] + box["height"] / 2


def tip(browser):
    rows = each(browser, "#tip:not([hidden]) tr", "[...one.cells].map(cell => cell.textContent)")
    return {name: values for name, *values in rows}


def tip_at(browser, share):
    """The rows that show when the pointer is at this share of the first VM's time axis."""
    browser.hover(*place_in(browser, "#vm0 .plot", share))
    return tip(browser)


def steps_shown(browser):
    return lines_of(browser, "steal")[0].count("H")


def test_causes_come_first_then_charts_with_gaps_and_values_on_hover(vmperf, browser, page_of):
    page = page_of(seconds=10, gap_from=4, gap_to=7, steal=0.3, multiplexed=1)
    browser.open(page)
    assert each(browser, "section > h2") == ["Causes", "Findings", "web1", "web2"]
    assert "host-contention" in each(browser, "#findings code")
    assert each(browser, "#vm0 [data-column]", "one.dataset.column") == [
        "cpus", "ipc", "vcpu_cpus", "steal", "exit_rate"]
    boxes = each(browser, ".plot, .axis", "one.getBoundingClientRect().toJSON()")
    assert len({(box["left"], box["right"]) for box in boxes}) == 1
    assert [line.count("M") for line in lines_of(browser, "cpus")] == [2, 2, 2]
    assert [line.count("M") for line in lines_of(browser, "steal")] == [1]
    assert "over only 7.00 s" in each(browser, "#vm0 tbody th")[0]

    third = vmperf("report", page.with_name("run.vmperf"), "--vm", "web1", "--json").json_lines()[2]
    measured, in_gap = tip_at(browser, 0.25), tip_at(browser, 0.55)
    steal = third["host"]["vcpu_wait_ns"] / 1e9 / third["vm"]["vcpus"]
    assert float(measured["Steal"][0].rstrip("%")) == pytest.approx(100 * steal, abs=0.1)
    assert measured["nginx"][1].startswith("~1.")
    assert in_gap["nginx"] == ["-", "-"] and in_gap["Steal"][0].endswith("%")
    assert browser.requests() == [page.as_uri()] and not browser.errors()


@pytest.mark.parametrize("phone", [False, True])
def test_picking_zooming_and_reading_by_mouse_or_touch(page_of, phone):
    with Browser(390 if phone else 1280, 800, phone) as browser:
        press, drag = (browser.tap, browser.swipe) if phone else (browser.click, browser.drag)
        browser.open(page_of(seconds=20, queued=1.5, steal=0.3, neighbour=1))
        assert browser.evaluate("document.documentElement.scrollWidth") <= (390 if phone else 1280)
        assert "behind updatedb" in each(browser, "#causes p")[0]
        assert each(browser, "#vm0 .stack .legend span")[:2] == ["running", "waiting for a CPU in the guest"]

        press(*place_in(browser, "#vm0 tr[data-target] th"))
        press(*place_in(browser, "#vm0 .plot"))
        assert each(browser, "#vm0 tr[data-target]", "one.ariaSelected") == ["true", "false", "false"]
        assert "postgres" not in tip(browser)
        waits = [float(tip(browser)[f"waiting for a {where}"][0].lstrip("~"))
                 for where in ("CPU in the guest", "host CPU")]
        assert waits[0] > 1 and waits[1] > 0

        x, y = place_in(browser, "#vm0 .plot", 0.26)
        drag(x, place_in(browser, "#vm0 .plot", 0.74)[0], y)
        assert steps_shown(browser) == 10
        assert each(browser, "#vm0 .stack", "one.classList.contains('muted')") == [False, True, True]
        press(*place_in(browser, "#vm0 .reset"))
        assert steps_shown(browser) == 20 and not browser.errors()


def test_picking_zooming_and_reading_by_keyboard(browser, page_of):
    browser.open(page_of(seconds=20, spike_at=2))
    browser.evaluate("document.querySelectorAll('#vm0 tr[data-target]')[1].focus()")
    browser.press("Enter")
    browser.evaluate("document.querySelector('#vm0 .charts').focus()")
    browser.press("Home")
    browser.press("ArrowRight")
    assert tip(browser)["Steal"] == ["90%"] and "postgres" in tip(browser) and "nginx" not in tip(browser)
    browser.press("+")
    assert steps_shown(browser) == 10
    browser.press("Escape")
    assert steps_shown(browser) == 20


SCREENS = pytest.mark.parametrize("phone", [False, True], ids=["desktop", "phone"])


@SCREENS
def test_a_zoom_keeps_the_point_shows_each_interval_and_can_be_moved(page_of, phone, screenshot):
    with Browser(390 if phone else 1280, 800, phone) as browser:
        press = browser.tap if phone else browser.click
        browser.open(page_of(seconds=12000, vms=1, targets=1, spike_at=6001))
        x, y = place_in(browser, "#vm0 [data-column=steal] .plot", 0.5)
        press(x, y)
        chart, readout = each(browser, "#vm0 [data-column=steal] .plot, #tip",
                              "one.getBoundingClientRect().toJSON()")
        assert not phone or readout["top"] >= chart["bottom"] or readout["bottom"] <= chart["top"]
        screenshot(browser)
        before = browser.evaluate("current")
        for _ in range(9):
            browser.evaluate("document.querySelector('#vm0 .in').click()")
        assert browser.evaluate("[current, stride]") == [before, 1] and tip(browser)
        first, count = browser.evaluate("[first, end - first]")
        assert steps_shown(browser) == count < 40

        press(*place_in(browser, "#vm0 .later"))
        assert browser.evaluate("first") == first + (count + 1) // 2
        browser.evaluate("document.querySelector('#vm0 .charts').focus()")
        for key in ("Escape", "Home", "PageDown"):
            browser.press(key)
        assert browser.evaluate("current") == 1200 and not browser.errors()


@SCREENS
def test_episodes_lead_to_their_moment_and_states_show_at_a_glance(page_of, phone, screenshot):
    with Browser(390 if phone else 1280, 800, phone) as browser:
        browser.open(page_of(seconds=300, vms=6, spike_at=200, spike_seconds=2, gap_from=50, gap_to=81))
        screenshot(browser)
        assert browser.evaluate("document.documentElement.scrollWidth") <= (390 if phone else 1280)
        first, *_, last = each(browser, "#causes summary")
        assert "episode" in first and "no problem" in last and "agent connected" in last
        assert each(browser, "#vm0 .lost h3")[0].startswith("The agent was lost")
        assert each(browser, "#vm0 .lost .mark", "one.getAttribute('d').split('M').length - 1") == [30]
        (browser.tap if phone else browser.click)(*place_in(browser, "#episodes a", 0.1))
        assert tip(browser)["Steal"] == ["90%"] and steps_shown(browser) < 20


def test_cpu_time_that_the_host_took_is_called_that(vmperf, browser, tmp_path):
    vmperf("report", REPOSITORY / "tests/fixtures/recordings/throttled.vmperf", "--html",
           tmp_path / "page.html")
    browser.open(tmp_path / "page.html")
    tip_at(browser, 0.5)
    assert tip(browser)[""][0] == "CPU, with steal"


def test_guest_text_stays_text_and_the_unmeasured_is_not_drawn(browser, page_of):
    browser.open(page_of(hostile=1, no_vpmu=1, no_host=1))
    name = HOSTILE_NAME + "0"
    assert each(browser, "#vm0 h2")[0] == each(browser, "#vm0 tbody th")[0] == name
    assert tip_at(browser, 0.5)[name][1] == "-"
    assert not each(browser, "img") and not browser.errors()
    assert [heading.endswith("not measured") for heading in each(browser, "#vm0 [data-column] h3")] == (
        [False] + 4 * [True])
    assert not lines_of(browser, "ipc")


def test_thinning_keeps_a_peak_and_a_gap_of_one_interval(browser, page_of):
    browser.open(page_of(seconds=2100, vms=1, targets=1, spike_at=1051, gap_from=10, gap_to=11))
    assert lines_of(browser, "steal")[0].count("H") == 1050
    assert each(browser, "[data-column=steal] .plot span") == ["100%", "0"]
    assert each(browser, "[data-column=steal] .band", "one.getAttribute('d').includes('V100H')") == [True]
    assert lines_of(browser, "cpus")[0].count("M") == 2
    (finding,) = each(browser, "#findings li")
    assert re.search("host-contention.* 1 of 2100 intervals", finding)


def test_a_crowded_host_with_long_names_fits_and_says_what_is_left_out(page_of):
    page = page_of(vms=120, targets=17, seconds=2, hostile=1, no_host=1)
    assert page.stat().st_size < 5_000_000
    assert "more VMs did not fit" in page.read_text() and "the busiest 16 of 17 targets" in page.read_text()
