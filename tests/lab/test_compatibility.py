"""Today's collector with the agent of release 0.1.0 in a guest, over vsock."""

import pytest

from release import released_build


@pytest.fixture
def old_guest(lab):
    guest = lab.guest("web1")
    guest.start_agent(program=released_build(lab.arch) / "bin/vmperf-agent")
    return guest


@pytest.mark.parametrize("lab", ["arm64"], indirect=True)
def test_the_old_agent_counts_on_a_vpmu(lab, old_guest):
    assert lab.host.run("vmperf check --vm web1 --json").json()["status"] == "working"
    loop = old_guest.start("loop 200000000 --wait", ready="ready")
    with lab.measure("--vm web1 -n loop -e instructions:u") as stat:
        loop.trigger()
    assert 200_000_000 <= stat.target("web1", "loop")["events"]["instructions:u"]["value"] <= 200_010_000


@pytest.mark.parametrize("lab", ["x86"], indirect=True)
def test_exits_are_attributed_by_the_old_agents_beacons_and_timeline(lab, old_guest):
    cpuid = old_guest.start("cpuid 20000 --wait", ready="ready")
    # One long interval: on a loaded machine a tick may not wait for the emulated guest's answer.
    with lab.measure("--vm web1 -n cpuid -e task-clock --attribute-exits -I 600000") as stat:
        cpuid.trigger()
    assert 19_000 <= stat.target("web1", "cpuid")["exits"]["reasons"]["cpuid"]["count"] <= 20_100
