"""Every command treats the file that it writes in the same way."""

import os
import re
import shutil
import stat
from pathlib import Path

import pytest

from programs import REPOSITORY, run

RECORDING = REPOSITORY / "tests/fixtures/recordings/quiet.vmperf"
SUDO = {**os.environ, "SUDO_UID": "1234", "SUDO_GID": "2345"}
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")


@pytest.fixture(params=["stat", "record", "profile", "report", "check", "agent check"])
def write(request, vmperf_path, agent_path, workloads):
    def write_to(path, **options):
        command = {
            "stat": [vmperf_path, "stat", "--local", "-e", "task-clock", "-o", path, "--", "true"],
            "record": [vmperf_path, "record", "--local", "-e", "task-clock", "--force", "-o", path, "--",
                       "true"],
            "profile": [vmperf_path, "profile", "--local", "-F", "999", "-o", path, "--", workloads / "loop",
                        "300000000"],
            "report": [vmperf_path, "report", RECORDING, "--html", path],
            "check": [vmperf_path, "check", "--require", "task-clock", "--local", "--save-facts", path],
            "agent check": [agent_path, "check", "--require", "task-clock", "--save-facts", path],
        }[request.param]
        result = run(*command, **options)
        assert not [name for name in os.listdir(path.parent) if name.startswith(".vmperf-")]
        return path.stat() if result.status == 0 else result.stderr

    write_to.command = request.param
    return write_to


@as_root
def test_under_sudo_a_file_is_the_users_unless_it_was_another_users(write, tmp_path):
    path = tmp_path / "out.svg"
    new = write(path, env=SUDO, umask=0)
    assert (new.st_uid, new.st_gid, stat.S_IMODE(new.st_mode)) == (1234, 2345, 0o600)
    for before, after in [(0, 1234), (777, 777)]:
        os.chown(path, before, before)
        path.chmod(0o644)
        replaced = write(path, env=SUDO)
        assert (replaced.st_uid, stat.S_IMODE(replaced.st_mode)) == (after, 0o640)


def test_only_a_recording_replaces_a_recording(write, tmp_path):
    path = Path(shutil.copy(RECORDING, tmp_path / "out.svg"))
    result = write(path, check=False)
    assert (path.read_bytes() == RECORDING.read_bytes()) == (write.command != "record")
    assert write.command == "record" or "would overwrite a recording" in result


@as_root
@pytest.mark.parametrize("link, target, name", [("out.svg", "secret/out.svg", "out.svg"),
                                                ("out.svg", "secret/new.svg", "out.svg"),
                                                ("folder", "secret", "folder/out.svg")],
                         ids=["a file", "dangling", "a folder"])
def test_a_link_of_another_user_is_not_followed(write, tmp_path, link, target, name):
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret/out.svg").write_text("root's")
    (tmp_path / link).symlink_to(target)
    os.lchown(tmp_path / link, 777, 777)
    assert re.search("link of another user|not a regular file", write(tmp_path / name, check=False))
    secrets = [(path.name, path.read_text()) for path in (tmp_path / "secret").iterdir()]
    assert secrets == [("out.svg", "root's")]


@as_root
def test_a_file_that_another_user_has_planted_gets_nothing(write, tmp_path):
    tmp_path.chmod(0o1777)
    path = tmp_path / "out.svg"
    path.touch()
    os.chown(path, 777, 777)
    assert "another user's file in a shared folder" in write(path, check=False) and path.read_text() == ""


def test_a_reader_of_the_old_file_keeps_all_of_it(write, tmp_path):
    path = tmp_path / "out.svg"
    path.write_text("the old result")
    with path.open() as reader:
        assert write(path).st_size > 100
        assert reader.read() == "the old result"


@pytest.mark.parametrize("target", ["linked", "dangling", "hard"])
def test_links_stay_links(vmperf, tmp_path, target):
    real, link = tmp_path / "real", tmp_path / "link"
    if target != "dangling":
        real.write_text("old")
    link.hardlink_to(real) if target == "hard" else link.symlink_to("real")
    vmperf("report", RECORDING, "--html", link)
    assert link.samefile(real) and "<html" in real.read_text()


def test_standard_output_is_written_in_place_even_if_it_is_a_file(vmperf_path, tmp_path):
    with (tmp_path / "page").open("w+") as page:
        run("sh", "-c", f"exec {vmperf_path} report {RECORDING} --html /dev/stdout >{page.name}")
        assert "<html" in page.read()


def test_a_killed_command_leaves_no_draft_and_the_old_file(start, vmperf_path, tmp_path):
    path = tmp_path / "facts"
    path.write_text("old")
    check = start(vmperf_path, "check", "--agent", f"unix:{tmp_path}/none", "--wait", "1m", "--save-facts",
                  path)
    check.wait_for_line("waiting for", "stderr")
    check.stop(9)  # it waits for stderr to close, which the broker holds too
    assert os.listdir(tmp_path) == ["facts"] and path.read_text() == "old"
