"""The four formats, read by others' programs; and what the collector makes of a hostile guest's profile."""

import re
import runpy
import tempfile
from xml.etree import ElementTree

import pytest

from browser import Browser
from fake_agent import Envelope, FakeAgent, envelope_pb2, frame, hello, receive
from profiles import Folded
from profiling import SPIN, build, needs_sampling, pprof_shares, profile
from programs import REPOSITORY, run

with tempfile.TemporaryDirectory() as generated:
    run("protoc", f"--python_out={generated}", "profile.proto", cwd=REPOSITORY / "proto")
    schema = runpy.run_path(f"{generated}/profile_pb2.py")
Page, Started = schema["ProfilePage"], schema["ProfileStarted"]

MARKUP = "</script><b>"
STACKS = {
    ("app", "main", "serve", "parse"): 450,
    ("app", "main", "serve", MARKUP): 300,
    ("app", "main", "a;b"): 200,
    ("app", "main", "\x1b[2J\n\"']]>&"): 50,
}


def page_of(stacks):
    page = Page(matched=[0], notes=[f"a note with {MARKUP}".encode()])
    names, nodes = {}, {(): 0}
    for stack, samples in stacks.items():
        for depth, name in enumerate(stack):
            if name not in names:
                names[name] = len(names) + 1
                page.names.add(text=name.encode(), kind=Page.Name.USER if depth else Page.Name.PROCESS)
            if stack[:depth + 1] not in nodes:
                page.parent_distances.append(len(nodes) - nodes[stack[:depth]])
                page.node_names.append(names[name])
                nodes[stack[:depth + 1]] = len(nodes)
        page.sampled_nodes.append(nodes[stack])
        page.samples.append(samples)
    return page


class ProfilingAgent(FakeAgent):
    """Gives its pages in turn, then the last again. At None it hangs up."""

    def __init__(self, path, *pages, event=b"cpu-clock", period_ns=10_000_000):
        self.pages = list(pages)
        self.started = Started(event=event, frequency=100, period_ns=period_ns)
        super().__init__(path)

    def converse(self, connection):
        receive(connection)
        connection.sendall(frame(hello(methods=["ping", "profile-start-2", "profile-fetch"])))
        while envelope := receive(connection):
            reply = envelope_pb2.Reply(id=envelope.call.id)
            if envelope.call.method == "profile-start-2":
                reply.body = self.started.SerializeToString()
            elif envelope.call.method == "profile-fetch":
                if (page := self.pages.pop(0) if len(self.pages) > 1 else self.pages[0]) is None:
                    return
                reply.body = page.SerializeToString()
            connection.sendall(frame(Envelope(reply=reply)))


@pytest.fixture
def write(vmperf, socket_folder, tmp_path):
    def write_as(ending, stacks=STACKS):
        with ProfilingAgent(socket_folder / f"agent{ending}", page_of(stacks), Page()) as agent:
            result = vmperf("profile", "--agent", f"<i>vm={agent.address}", "-d", "10ms", "-o",
                            tmp_path / f"p{ending}")
        assert "\x1b" not in result.stdout + result.stderr
        return tmp_path / f"p{ending}"

    return write_as


@needs_sampling
def test_pprof_shows_the_shares_of_a_real_profile(workloads, tmp_path):
    table = profile(tmp_path / "out.pb.gz", "--", workloads / "shares", 4_000_000_000).stdout
    shares = pprof_shares(tmp_path / "out.pb.gz")
    for name, truth in (("three_quarters", 75), ("one_quarter", 25)):
        assert shares[name][0] == pytest.approx(truth, abs=3)
        assert shares[name][0] == pytest.approx(float(re.search(rf"([\d.]+)% .* {name} ", table)[1]),
                                                abs=0.06)


@needs_sampling
@pytest.mark.parametrize("flags", [["-no-pie"], ["-fPIE", "-pie"]])
def test_pprof_adds_source_lines_from_a_binary_on_the_host(tmp_path, flags):
    source = SPIN + '#line 70 "hot.c"\nvoid hot(void) {\n SPIN(100);\n}\nint main(void) {\n hot();\n}'
    (tmp_path / "host").mkdir()
    program = build(tmp_path / "host/app", source, "-g", "-Wl,--build-id", *flags)
    run("strip", "-o", tmp_path / "app", program)
    profile(tmp_path / "out.pb.gz", "--", tmp_path / "app")
    (tmp_path / "app").unlink()
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]
    assert f"{tmp_path}/app {build_id}" in run("go", "tool", "pprof", "-raw", tmp_path / "out.pb.gz").stdout
    shares = pprof_shares(tmp_path / "out.pb.gz", "-lines", "-symbolize=force", program)
    lines = {re.sub(r" \S*/", " ", name): share for name, share in shares.items()}
    assert lines["hot hot.c:71"][0] > 80 and lines["main hot.c:74"][1] > 80, lines


def test_names_stay_text_in_pprof(write):
    assert pprof_shares(write(".pb.gz"), "-tagfocus=process=app") == {
        "main": (0, 100), "serve": (0, 75), "parse": (45, 45), MARKUP: (30, 30), "a;b": (20, 20),
        "\\x1b[2J\\x0a\"']]>&": (5, 5)}


def test_names_stay_text_in_folded_stacks(write):
    assert Folded(write(".folded").read_text()).own() == {
        "parse": 450, MARKUP: 300, "a\\x3bb": 200, "\\x1b[2J\\x0a\"']]>&": 50}


def test_names_stay_text_in_svg_and_widths_are_shares(write):
    picture = ElementTree.parse(write(".svg"))
    tags = {element.tag.split("}")[1] for element in picture.iter()}
    assert tags == {"svg", "g", "rect", "text", "tspan", "title"}
    widths = {group.findtext("{*}text"): float(group.find("{*}rect").get("width"))
              for group in picture.iterfind("{*}g/{*}g")}
    assert widths[MARKUP] / widths["all"] == pytest.approx(0.3, abs=0.002)
    assert widths["a;b"] / widths["all"] == pytest.approx(0.2, abs=0.002)


class FlamePage(Browser):
    def frames(self, selector=".frame"):
        return dict(self.evaluate(f"[...document.querySelectorAll('{selector}')].map("
                                  "box => [box.textContent, box.getBoundingClientRect().toJSON()])"))

    def text_of(self, selector):
        return self.evaluate(f"document.querySelector('{selector}').innerText")

    def share(self, name):
        return self.frames()[name]["width"] / self.frames()["all"]["width"]

    def selected(self):
        return self.text_of("#selection div")

    def shows_selection(self):
        return self.evaluate("""{
            const box = document.querySelector('.selected'), {x, y} = box.getBoundingClientRect();
            document.elementFromPoint(x + 3, y + 3) === box }""")


def test_the_page_draws_zooms_and_searches(write):
    path = write(".html")
    with FlamePage() as browser:
        frames, text_of, share = browser.frames, browser.text_of, browser.share
        browser.open(path)
        assert share(MARKUP) == pytest.approx(0.3, abs=0.005)
        assert share("a;b") == pytest.approx(0.2, abs=0.005)
        assert text_of("h1") == "<i>vm: all" and MARKUP in text_of(".note:last-child")
        assert re.search(r"Steal\s+not measured", text_of("dl"))

        serve = frames()["serve"]
        browser.hover(serve["x"] + 5, serve["y"] + 5)
        assert "75.0% of the profile" in text_of("#tip")
        browser.click(serve["x"] + 5, serve["y"] + 5)
        assert share(MARKUP) == pytest.approx(0.4, abs=0.005) and "a;b" not in frames()
        assert text_of("tbody tr").split() == ["60.0%", "60.0%", "450", "parse"]
        browser.press("Escape")
        assert "a;b" in frames()

        browser.press("/")
        browser.type("serve|parse|A;B")
        assert set(frames(".match")) == {"serve", "parse", "a;b"}
        assert text_of("#matched") == "95.0% of the profile matches"

        assert browser.evaluate("document.querySelectorAll('b, h1 i').length") == 0
        assert browser.requests() == [path.as_uri()] and not browser.errors()


def test_a_search_finds_what_is_outside_the_zoomed_frame(write):
    with FlamePage() as page:
        page.open(write(".html"))
        serve = page.frames()["serve"]
        page.click(serve["x"] + 5, serve["y"] + 5)
        page.press("/")
        page.type("a;b")
        assert page.text_of("#matched") == "20.0% of the profile matches, but nothing in this view"
        page.press("Enter")
        assert page.selected() == "a;b" and page.shows_selection()
        page.type("c")
        assert page.text_of("#matched") == "nothing matches"


SCREENS = pytest.mark.parametrize("screen", [(1280, 900, False), (390, 760, True)], ids=["desktop", "phone"])


@SCREENS
def test_a_search_takes_a_shortened_name_a_caller_and_a_bad_pattern(write, screen, screenshot):
    name = "shop::Cart<" + "std::pair<int, long>, " * 9 + "int>::checkout"
    with FlamePage(*screen) as page:
        def search(text):
            page.evaluate("document.querySelector('#search').select()")
            page.type(text)
            return page.text_of("#matched")

        page.open(write(".html", {("app", "main", "serve", name): 3, ("app", "other"): 1}))
        for copied in (page.text_of("tbody td:nth-child(4)"), "shop::Cart<>::checkout", "shop::Ca...kout"):
            assert copied != name and search(copied) == "75.0% of the profile matches"
        assert search("serve(") == (
            "nothing matches, and it is not a valid regular expression: unterminated group")
        page.evaluate("zoom(frames.find(frame => frame.name.text === 'serve'))")
        assert search("main") == "75.0% of the profile matches, and all of this view is under a match"
        screenshot(page)


def test_the_keyboard_moves_and_zooms(write):
    with FlamePage() as page:
        page.open(write(".html"))
        page.evaluate("document.querySelector('#graph').focus()")
        for key, name in [("ArrowUp", "app"), ("ArrowUp", "main"), ("ArrowUp", "serve"), ("ArrowLeft", "a;b"),
                          ("ArrowRight", "serve"), ("ArrowRight", "serve"), ("Enter", "serve"),
                          ("ArrowUp", "parse")]:
            page.press(key)
            assert page.selected() == name
        assert "45.0% of the profile" in page.text_of("#selection") and "a;b" not in page.frames()
        page.press("Backspace")
        assert page.selected() == "main" and "a;b" in page.frames() and not page.errors()


def test_on_a_phone_a_tap_shows_the_figures_and_a_second_one_zooms(write):
    with FlamePage(390, 760, phone=True) as page:
        page.open(write(".html"))
        page.evaluate("document.querySelector('#selection').scrollIntoView({block: 'end'})")
        serve = page.frames()["serve"]
        page.tap(serve["x"] + 9, serve["y"] + 9)
        assert "75.0% of the profile" in page.text_of("#selection") and "a;b" in page.frames()
        serve = page.frames()["serve"]
        page.tap(serve["x"] + 9, serve["y"] + 9)
        assert "a;b" not in page.frames() and not page.errors()


@SCREENS
def test_a_deep_stack_and_a_long_name_can_be_reached_and_read(write, screen):
    name = "shop::Cart<" + "std::pair<int, long>, " * 40 + "int>::checkout"
    stacks = {("app", *(f"level{number}" for number in range(250)), name): 1, ("app", "other"): 9999}
    with FlamePage(*screen) as page:
        page.open(write(".html", stacks))
        page.press("/")
        page.type("checkout")
        page.press("Enter")
        assert page.selected() == name and page.shows_selection()
        assert page.text_of(".selected") == "shop::Cart::checkout"
        assert page.evaluate("document.documentElement.scrollWidth") <= screen[0]


def test_guests_on_different_events_are_weighed_by_time(vmperf, socket_folder, tmp_path):
    cycles = page_of({("app", "hot"): 150, ("app", "cold"): 150})
    cycles.weights.extend([9_000_000_000, 3_000_000_000])
    with (ProfilingAgent(socket_folder / "a", cycles, Page(), event=b"cycles", period_ns=0) as one,
          ProfilingAgent(socket_folder / "b", page_of({("app", "other"): 100}), Page()) as other):
        result = vmperf("profile", "--agent", f"a={one.address}", "--agent", f"b={other.address}", "-d",
                        "10ms",
                        "-o", tmp_path / "out.folded")
    assert Folded((tmp_path / "out.folded").read_text()).stacks == {
        ("a", "app", "hot"): 2_250_000_000, ("a", "app", "cold"): 750_000_000,
        ("b", "app", "other"): 1_000_000_000}
    assert "an estimate" in result.stderr


@pytest.mark.parametrize("page, cause", [
    (None, "the agent was lost"),
    (Page(more=True), "its pages have no end"),
    (Page(parent_distances=[99], node_names=[1]), "not sent"),
    (Page(samples=[1]), "differ in length"),
    (Page(names=[Page.Name(text=b"x" * 1000)] * 1000, more=True), "more names than a profile may"),
])
def test_a_guest_that_breaks_off_costs_nothing_else(vmperf, socket_folder, tmp_path, page, cause):
    first = page_of({("app", "early"): 5})
    first.more = True
    (tmp_path / "out.folded").write_text("old")
    with (ProfilingAgent(socket_folder / "a", first, page) as bad,
          ProfilingAgent(socket_folder / "b", page_of({("app", "other"): 7}), Page()) as good):
        result = vmperf("profile", "--agent", f"bad={bad.address}", "--agent", f"good={good.address}", "-d",
                        "10ms",
                        "-o", tmp_path / "out.folded", check=False)
    assert result.status == 1 and re.search(f"bad: its profile is incomplete: .*{cause}", result.stderr)
    assert (tmp_path / "out.folded").read_text() == "old"
    assert (tmp_path / "out.partial.folded").read_text() == "bad;app;early 5\ngood;app;other 7\n"
