"""Every output of the releases is still given, for recordings that they wrote. See golden.py."""

import functools
import re
import sqlite3
from contextlib import closing

import pytest

from golden import (assert_golden, released_csv, released_json, released_metrics, released_text,
                    released_views, to_json_lines)
from programs import REPOSITORY, SANITIZED, run

FOLDER = REPOSITORY / "tests/fixtures/recordings"
# These files are never made anew.
RECORDINGS = [
    # By commit f7c7b1e, with named sections, in the arm64 lab. All the others are by commit 263bbad.
    "holders",  # two guests and rivals on both sides, with --per-thread, --attribute-steal and --exits detail
    "guest-quota",  # a loop under a quota in the guest, and a service that sleeps, with --per-vcpu
    # From the arm64 lab, whose guests have a vPMU.
    "format-1",  # two guests, one of them without a vPMU
    "quiet",  # a guest that runs a loop
    "contended",  # the same beside a busy host process
    "throttled",  # the same under a CPU quota of 20%
    "detail",  # two vCPUs, with --all, --top, --per-process, --per-vcpu and --attribute-exits
    "multiplexed",  # nine events on seven counters, with --exits count
    "ending",  # one guest's agent is killed and then its VMM; the other guest has no vsock device
    # From the x86 lab, which has no PMU.
    "many-exits",  # a guest that runs a loop and a process that executes cpuid, with --attribute-exits
    "paused",  # a guest that runs a loop and is paused for 4 s of 6
    # From tests/tools/simulate-recording, with vms=1 targets=2 seconds=4 and these settings.
    "simulated-hostile",  # hostile=1 multiplexed=1 spike_at=1 gap_from=2 gap_to=3
    "simulated-no-host",  # no_host=1 no_vpmu=1
]
# Three more are only compared: few-exits is many-exits without cpuid, simulated has no further settings, and
# simulated-busier has seed=2 work=2.
COMPARISONS = [("quiet", "quiet"), ("quiet", "contended"), ("quiet", "throttled"), ("quiet", "format-1"),
               ("few-exits", "many-exits"), ("few-exits", "paused"), ("simulated", "simulated-busier"),
               ("simulated", "simulated-hostile"), ("simulated", "simulated-no-host")]
VIEWS = ["about", "vms", "vm_intervals", "target_intervals", "target_events", "host_events", "exit_reasons"]

each_recording = pytest.mark.parametrize("name", RECORDINGS)


@pytest.fixture(scope="module")
def output_of(vmperf):
    def run_in_folder(*arguments):
        result = vmperf(*arguments, cwd=FOLDER)
        assert result.stderr == ""
        return result.stdout

    return run_in_folder


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """replayed(NAME) gives the same readings as today's code records them, and /metrics at each interval."""
    @functools.cache
    def replay(name):
        copy = tmp_path_factory.mktemp("golden") / "copy.vmperf"
        tool = run(SANITIZED / "tests/tools/replay-recording", FOLDER / f"{name}.vmperf", copy)
        return copy, tool.stdout.split("\n\n")[:-1]

    return replay


@each_recording
@pytest.mark.parametrize("file, flags, released", [("report.txt", [], released_text),
                                                   ("report.jsonl", ["--json"], released_json),
                                                   ("report.csv", ["--csv"], released_csv)],
                         ids=["text", "json", "csv"])
def test_report(output_of, name, file, flags, released):
    assert_golden(f"{name}/{file}", output_of("report", f"{name}.vmperf", *flags), released)


def test_report_of_a_part(output_of):
    text = output_of("report", "format-1.vmperf", "--vm", "web2", "--from", "+200ms", "--to", "+400ms")
    assert_golden("format-1/part.txt", text, released_text)


@each_recording
def test_chart_data(output_of, name):
    page = output_of("report", f"{name}.vmperf", "--html", "/dev/stdout")
    data = re.search('<script type="application/json" id="data">(.*?)</script>', page)[1]
    assert_golden(f"{name}/charts.json", data, released_json)


@pytest.mark.parametrize("before, after", COMPARISONS)
@pytest.mark.parametrize("suffix, flags, released", [("txt", [], released_text),
                                                     ("jsonl", ["--json"], released_json)],
                         ids=["text", "json"])
def test_diff(output_of, before, after, suffix, flags, released):
    text = output_of("diff", f"{before}.vmperf", f"{after}.vmperf", *flags)
    assert_golden(f"diff/{before}--{after}.{suffix}", text, released)


@each_recording
def test_sql_views(replayed, name):
    def paragraph(view):
        rows = database.execute(f"SELECT * FROM {view}")
        return f"{view}\n{to_json_lines([[column[0] for column in rows.description], *rows])}"

    copy, _ = replayed(name)
    with closing(sqlite3.connect(copy)) as database:
        assert_golden(f"{name}/views.txt", "\n".join(map(paragraph, VIEWS)), released_views)


@each_recording
def test_metrics(replayed, name):
    _, scrapes = replayed(name)
    # Only in one recording do series come and go. In the others the last scrape has all that came before.
    text = "\n\n".join(scrapes if name == "ending" else scrapes[-1:]) + "\n"
    # The help may be reworded. The version and the process's own figures do not come from the recording.
    text = re.sub(r"^# HELP .*\n", "", text, flags=re.M)
    text = re.sub(r'^(process_\w+ |vmperf_build_info{version=")[^"\n]*', r"\1*", text, flags=re.M)
    assert_golden(f"{name}/metrics.txt", text, released_metrics)


@each_recording
def test_todays_format_keeps_every_reading(output_of, replayed, name):
    copy, _ = replayed(name)
    assert output_of("report", copy, "--json") == output_of("report", f"{name}.vmperf", "--json")


JSON = '{"type":"total","a":1,"b":[{"name":"x","v":null},{"name":"y","v":2}],"c":[1,2]}\n'
CSV = "metric,value\na,1\nb,\n"
SQL = 'vms\n["name","vcpus"]\n["a",1]\n["b",null]\n'
METRICS = '# TYPE a gauge\na{vm="x"} 1\n# TYPE b counter\nb 2\n'


@pytest.mark.parametrize("released, golden, old, new, allowed", [
    (released_json, JSON, '"a":1', '"new":0,"a":1', True),
    (released_json, JSON, '{"name":"y",', '{"name":"new"},{"name":"y","new":0,', True),
    (released_json, JSON, "\n", '\n{"type":"new"}\n', True),
    (released_json, JSON, '"a":1,', "", False),
    (released_json, JSON, '"a":1', '"a":1.0', False),
    (released_json, JSON, "null", "0", False),
    (released_json, JSON, '"type":"total","a":1', '"a":1,"type":"total"', False),
    (released_json, JSON, '"v":2}', '"v":2},{"name":"y","v":2}', False),
    (released_json, JSON, "[1,2]", "[1,2,3]", False),
    (released_csv, CSV, "\n", ",new\n", True),
    (released_csv, CSV, "a,1\n", "a,1\nnew,0\n", True),
    (released_csv, CSV, ",", ",new,", False),
    (released_csv, CSV, "a,1\nb,\n", "b,\na,1\n", False),
    (released_csv, CSV, "b,\n", "", False),
    (released_views, SQL, "]", ',"new"]', True),
    (released_views, SQL, "null", "0", False),
    (released_views, SQL, "vcpus", "cpus", False),
    (released_metrics, METRICS, "# TYPE b", "# TYPE new gauge\nnew 0\n# TYPE b", True),
    (released_metrics, METRICS, "counter", "gauge", False),
    (released_metrics, METRICS, "} 1\n", '} 1\na{vm="y"} 0\n', False),
])
def test_the_comparison_allows_only_additions(released, golden, old, new, allowed):
    assert old in golden
    assert (released(golden, golden.replace(old, new)) == golden) == allowed
