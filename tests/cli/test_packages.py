"""What users install: the packages, the archive and a build from a fresh clone. No service is started."""

import os
import re
import shutil

import pytest

from programs import OPTIMISED, REPOSITORY, run, unpacked, unpacked_command
from service import http_get

pytestmark = pytest.mark.slow

CHECK_VERDICTS = (0, 10, 11, 12, 13, 14)


@pytest.fixture(scope="module")
def packages():
    run(REPOSITORY / "dev", "package", timeout=900)
    return OPTIMISED / "packages"


def deb(packages, name):
    (path,) = packages.glob(f"{name}_*.deb")
    return path


@pytest.fixture(scope="module")
def debian_root(packages, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for name in ("vmperf", "vmperf-agent"):
        run("dpkg-deb", "--extract", deb(packages, name), root)
    return root


def assert_programs_work(folder, tmp_path):
    outside = {"cwd": tmp_path, "env": {"PATH": "/usr/bin:/bin"}}
    stat = run(folder / "vmperf", "stat", "--local", "--json", "--", "true", **outside)
    total = stat.json_lines()[-1]
    assert total["agent"]["status"] == "connected"
    (target,) = total["targets"]
    clock = target["events"]["task-clock"]
    assert clock["status"] == "denied" if os.geteuid() and clock["value"] is None else clock["value"] > 0
    check = run(folder / "vmperf-agent", "check", "--json", check=False, **outside)
    assert check.status in CHECK_VERDICTS and check.json()["scope"] == "local"


def assert_attach_has_an_agent(folder):
    """It looks for the agent to copy before it looks for the VM."""
    assert "no VM matches" in run(folder / "vmperf", "attach", "none-such", check=False).stderr


def is_static(program):
    return "INTERP" not in run("readelf", "--program-headers", program).stdout


def test_the_debian_packages_work_unpacked(debian_root, tmp_path):
    assert_programs_work(debian_root / "usr/bin", tmp_path)
    assert is_static(debian_root / "usr/bin/vmperf-agent")
    for program in ("vmperf", "vmperf-agent"):
        assert (debian_root / f"usr/share/man/man1/{program}.1").is_file()
        assert (debian_root / f"usr/share/bash-completion/completions/{program}").is_file()
    assert {"alerts.yml", "dashboard.json"} <= set(os.listdir(debian_root / "usr/share/vmperf"))
    notices = debian_root / "usr/share/doc/vmperf-agent/libraries"
    assert all("Copyright" in (notices / f"{name}.copyright").read_text() for name in ("libc6", "libuv1"))


def test_the_packages_declare_what_they_need_and_keep_the_settings(packages):
    collector, agent = deb(packages, "vmperf"), deb(packages, "vmperf-agent")
    assert "libuv1" in run("dpkg-deb", "--field", collector, "Depends").stdout
    assert "lib" not in run("dpkg-deb", "--field", agent, "Depends").stdout
    assert run("dpkg-deb", "--info", collector, "conffiles").stdout == "/etc/vmperf/vmperf.ini\n"

    def files(package):
        rows = [line.split() for line in run("dpkg-deb", "--contents", package).stdout.splitlines()]
        assert {row[0] for row in rows} == {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"}
        assert {row[1] for row in rows} == {"root/root"}
        return {row[5] for row in rows if not row[5].endswith("/")}

    assert {"./etc/vmperf/vmperf.ini", "./usr/libexec/vmperf/vmperf-agent"} <= files(collector)
    assert not files(collector) & files(agent)


def test_dpkg_enables_the_units_and_a_purge_leaves_nothing(packages, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can run dpkg")
    # With --root, the packages' scripts work on that folder alone, and start nothing.
    for folder in ("var/lib/dpkg/updates", "var/lib/dpkg/info"):
        (tmp_path / folder).mkdir(parents=True)
    dpkg = ["dpkg", f"--root={tmp_path}", "--log=/dev/null", "--force-script-chrootless", "--force-depends"]
    wanted = tmp_path / "etc/systemd/system/multi-user.target.wants"
    install = [*dpkg, "--install", *packages.glob("*.deb")]
    run(*install)
    assert {link.name for link in wanted.iterdir()} == {"vmperf.service", "vmperf-agent.service"}

    (wanted / "vmperf.service").unlink()
    (tmp_path / "etc/vmperf/vmperf.ini").write_text("# mine\n")
    run(*install)
    assert [link.name for link in wanted.iterdir()] == ["vmperf-agent.service"]
    assert (tmp_path / "etc/vmperf/vmperf.ini").read_text() == "# mine\n"

    run(*dpkg, "--purge", "vmperf", "vmperf-agent")
    assert not list(tmp_path.rglob("vmperf*"))


def test_the_units_pass_systemds_checks(debian_root, tmp_path):
    systemd = unpacked("systemd")
    root = tmp_path / "root"
    shutil.copytree(debian_root, root)
    shutil.copy("/bin/true", root / "usr/bin/kill")
    for target in ("sysinit", "basic", "multi-user", "network", "shutdown"):
        (root / f"usr/lib/systemd/system/{target}.target").write_text("[Unit]\n")
    analyze = [*unpacked_command(systemd, "usr/bin/systemd-analyze"), f"--root={root}"]
    for unit in ("vmperf.service", "vmperf-agent.service"):
        assert run(*analyze, "verify", "--man=no", unit).stderr == ""
        run(*analyze, "security", "--offline=yes", "--threshold=50", unit)


def test_the_packaged_settings_start_the_service(debian_root, start, tmp_path):
    unit = (debian_root / "usr/lib/systemd/system/vmperf.service").read_text()
    command = re.search("^ExecStart=(.*)", unit, re.M)[1]
    program, *arguments = command.replace("/etc", f"{debian_root}/etc").split()
    service = start(debian_root / "usr/bin" / program, *arguments, "--listen", "127.0.0.1:0", "--local",
                    "--history", tmp_path / "history")
    service.wait_for_line("serving http", "stderr")
    assert service.stop().status == 0


def test_the_archive_needs_no_library(packages, tmp_path, start):
    (archive,) = packages.glob("*.tar.gz")
    run("tar", "-xzf", archive, "--strip-components=1", "-C", tmp_path)
    assert is_static(tmp_path / "bin/vmperf") and is_static(tmp_path / "bin/vmperf-agent")
    assert (tmp_path / "share/doc/vmperf/libraries/libbpf.copyright").is_file()
    assert_programs_work(tmp_path / "bin", tmp_path)
    assert_attach_has_an_agent(tmp_path / "bin")
    service = start(tmp_path / "bin/vmperf", "serve", "--listen", "localhost:0", "--local")
    address = service.wait_for_line("serving http://", "stderr").split("/")[2]
    assert "vmperf_intervals_total" in http_get(address, "/metrics")[1]


def test_the_rpm_packages_install_work_and_leave_nothing(packages, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can have rpm install into a folder")
    # The folder has no shell for the packages' scripts. tests/libvirt/ runs them, under systemd.
    rpm = ["rpm", f"--root={tmp_path}", "--noscripts", "--nodeps"]
    files = list(packages.glob("*.rpm"))
    assert not re.search(r"\.so\b", run("rpm", "--query", "--requires", "--package", *files).stdout)
    run(*rpm, "--install", *files)
    assert is_static(tmp_path / "usr/bin/vmperf")
    assert_programs_work(tmp_path / "usr/bin", tmp_path)

    (tmp_path / "etc/vmperf/vmperf.ini").write_text("# mine\n")
    run(*rpm, "--upgrade", "--replacepkgs", *files)
    assert (tmp_path / "etc/vmperf/vmperf.ini").read_text() == "# mine\n"
    run(*rpm, "--erase", "vmperf-agent")
    assert_attach_has_an_agent(tmp_path / "usr/bin")
    run(*rpm, "--erase", "vmperf")
    assert [path.name for path in tmp_path.rglob("vmperf*") if path.is_file()] == ["vmperf.ini.rpmsave"]


def test_a_fresh_clone_builds_and_installs(tmp_path):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone, prefix = tmp_path / "clone", tmp_path / "prefix"
    run("git", "-c", "safe.directory=*", "clone", "--quiet", "--depth=1", REPOSITORY.as_uri(), clone)
    # Unoptimised, which takes a third of the time.
    plain = {"cwd": clone, "timeout": 900, "env": {"PATH": os.environ["PATH"]}}
    run("cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=None", **plain)
    run("cmake", "--build", "build", **plain)
    run("cmake", "--install", "build", "--prefix", prefix, **plain)
    installed = (clone / "build/install_manifest.txt").read_text().splitlines()
    assert all(path.startswith(str(prefix)) for path in installed)
    shutil.rmtree(clone)
    assert_programs_work(prefix / "bin", tmp_path)
