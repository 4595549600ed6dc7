"""The lint of the dependencies between folders, on a copy of the source with one fault planted."""

import shutil

import pytest

from check_layout import TOPS, problems
from programs import REPOSITORY


@pytest.fixture
def tree(tmp_path):
    for top in TOPS:
        shutil.copytree(REPOSITORY / top, tmp_path / top)
    return tmp_path


def test_the_source_has_no_problem():
    assert list(problems(REPOSITORY)) == []


@pytest.mark.parametrize("path, line, expected", [
    ("host-collector/store/replay.c", '#include "collect/agents/fleet.h"', "collect/agents is not in"),
    ("host-collector/collect/vmm/host.c", "#include <sqlite3.h>", "system::sqlite is not in"),
    ("host-collector/analysis/merge.c", '#include "base/file.h"', "must do no I/O"),
    ("host-collector/analysis/diff/cause.c", "#include <stdio.h>", "must do no I/O"),
    ("host-collector/analysis/merge.c", "void f(void) { clock_wall_ns(); }", "calls clock_wall_ns"),
])
def test_a_forbidden_line_is_found(tree, path, line, expected):
    (tree / path).write_text(f"{line}\n")
    (problem,) = problems(tree)
    assert expected in problem


@pytest.mark.parametrize("folder, link, expected", [
    ("host-collector/collect/vmm", "privileged", "may not depend on host-collector/privileged"),
    ("host-collector/collect/vmm", "collect/session", "form a cycle"),
    ("guest-agent/server", "analysis", "may not depend on host-collector/analysis"),
])
def test_a_forbidden_dependency_is_found(tree, folder, link, expected):
    lists = tree / folder / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("(LINKS ", f"(LINKS {link} "))
    (problem,) = problems(tree)
    assert expected in problem
