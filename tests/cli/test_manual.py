"""The man pages and the completion say what --help says."""

import re

import pytest

from programs import REPOSITORY, SANITIZED, run

PAGES = {
    "vmperf": REPOSITORY / "host-collector/package/vmperf.1",
    "vmperf-agent": REPOSITORY / "guest-agent/package/vmperf-agent.1",
}
FLAG = r"(?<![\w-])(--[a-z][a-z-]+|-[a-zA-Z])\b"


@pytest.fixture(scope="module", params=PAGES)
def program(request):
    return SANITIZED / "bin" / request.param


@pytest.fixture(scope="module")
def flags(program):
    """The flags of each command."""
    found = {}
    for command in re.findall(r"^  ([a-z]+)  ", run(program, "--help").stdout, re.M):
        usage = run(program, command, "--help").stdout
        heads = re.findall(r"^(?:  |      )(-[\w-]+(?:, --[\w-]+)?)", usage, re.M)
        found[command] = set(re.findall(FLAG, " ".join(heads)))
    assert found and all(found.values())
    return found


def entries(program, section):
    """The heads of the entries in a section of the program's page, as plain text."""
    text = re.sub(r"\\f[BIR]|\\", "", PAGES[program.name].read_text())
    return re.findall(r"^\.TP\n(.*)", text.split(f".SH {section}\n")[1].split(".SH ")[0], re.M)


def complete(program, *words):
    script = ('. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _vmperf "$1" "${@: -1}" "${@: -2:1}"; '
              'printf "%s\\n" "${COMPREPLY[@]}"')
    result = run("bash", "-c", script, REPOSITORY / "common/completion/completion.bash", program, *words)
    assert result.stderr == ""
    return set(result.stdout.split())


def test_the_page_has_every_command_and_flag_and_no_other(program, flags):
    commands = {head.split()[0]: set(re.findall(FLAG, head)) for head in entries(program, "COMMANDS")}
    assert commands.keys() == flags.keys()
    for command, shown in commands.items():
        assert shown <= flags[command], command
    assert set(re.findall(FLAG, " ".join(entries(program, "OPTIONS")))) == set().union(*flags.values())


def test_the_page_renders_without_a_warning(program):
    assert run("groff", "-man", "-ww", "-z", "-Tutf8", PAGES[program.name]).stderr == ""


def test_every_command_and_flag_is_completed(program, flags):
    assert complete(program, "") == flags.keys() | {"--help", "--version"}
    for command, expected in flags.items():
        assert complete(program, command, "-") == expected | {"--help"}, command


def test_values_are_completed_only_where_they_are_known(vmperf_path):
    assert complete(vmperf_path, "stat", "--exits", "") == {"off", "count", "time", "detail"}
    assert complete(vmperf_path, "stat", "--json", "--per-") == {"--per-process", "--per-thread",
                                                                 "--per-vcpu"}
    assert complete(vmperf_path, "stat", "-o", "") == set()
    assert complete(vmperf_path, "stat", "--", "ls", "-") == set()


def rows_of(table, macro):
    return re.findall(rf"^{macro}\((.*?)\)$", (REPOSITORY / table).read_text(), re.M | re.S)


def quoted_in(page):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`(.*?)`", (REPOSITORY / page).read_text()))))


def test_the_reference_has_every_figure_and_list():
    figures = {row.split(",")[0] for row in rows_of("common/model/figures.def", r"\w+_FIGURE")}
    lists = {name for row in rows_of("common/model/lists.def", r"\w+_LIST")
             for name in (row.split(",")[0], *re.findall(r'"([a-z_]+)"', row.split(".metric")[0]))}
    assert len(figures) > 40 and len(lists) > 60
    # A target's throttled_ns has this name only in the source.
    assert (figures | lists) - quoted_in("docs/figures.md") == {"guest_throttled_ns"}


def test_the_page_of_causes_has_each_with_its_threshold():
    lines = (REPOSITORY / "docs/causes.md").read_text().splitlines()
    rows = rows_of("common/model/causes.def", "CAUSE")
    assert len(rows) > 15
    for row in rows:
        code, share = row.split('"')[1], re.search(r"\.share = ([\d.]+)", row)
        cells = next(line for line in lines if line.startswith(f"| `{code}` |")).split(" | ")
        assert cells[3].startswith(f"{float(share[1]):.0%}" if share else "never"), code


def test_the_page_of_checks_has_each():
    codes = {row.split('"')[1] for row in rows_of("host-collector/analysis/doctor/checks.def", "CHECK")}
    assert len(codes) > 20 and codes <= quoted_in("docs/doctor.md")


def test_every_link_leads_to_a_file_and_a_heading():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([^#)]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page.name, path, anchor)
