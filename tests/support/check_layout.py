"""Checks the dependencies between the project's folders: `check_layout.py [ROOT]`.

A folder may include only itself and what its CMakeLists.txt names in LINKS, and those dependencies must
follow the layers below and have no cycle. The pure folders may not do I/O or read a clock.
"""

import graphlib
import re
import sys
from pathlib import Path
from typing import Iterator

TOPS = ("common", "guest-agent", "host-collector")

# What each part of the collector may depend on, besides itself and common/.
LAYERS: dict[str, set[str]] = {
    "cmd": {"analysis", "attach", "collect", "history", "parser", "privileged", "privsep", "store", "views"},
    "collect": {"analysis", "privsep"},
    "store": {"analysis", "history"},
    "views": {"analysis"},
    "analysis": set(),
    "attach": {"collect", "libvirt", "privsep"},
    "privileged": {"history", "libvirt", "parser", "privsep"},
    "parser": {"libvirt", "privsep"},
    "libvirt": {"privsep"},
    "privsep": {"history"},
    "history": set(),
}

# The start of a library's header names, and the library's name after "system::".
LIBRARIES = {
    "bpf/": "bpf", "curses.h": "ncursesw", "demangle.h": "iberty", "gelf.h": "elf",
    "elfutils/": "dw", "lzma.h": "lzma", "jansson.h": "jansson", "expat.h": "expat", "sha2.h": "md",
    "libelf.h": "elf", "libiberty/": "iberty", "event2/": "event", "seccomp.h": "seccomp", "perfmon/": "pfm",
    "protobuf-c/": "protobuf-c", "sqlite3.h": "sqlite", "uv.h": "uv", "zlib.h": "z",
}

PURE = ("analysis", "diagnose")
PURE_DEPENDENCIES = ("analysis", "base", "diagnose", "model")
PURE_HEADERS = re.compile(
    r"(ctype|errno|fnmatch|inttypes|limits|math|sched|std(arg|bool|def|int|lib)|strings?)\.h"
    r"|base/(clock|error|macros|map|memory|parse|text|vec)\.h|(analysis|diagnose|model)/.*")
CLOCK_CALL = re.compile(r"\b(clock_monotonic_ns|clock_wall_ns|timeline_now_ns|getenv)\(")


def declared_links(folder: Path) -> set[str] | None:
    """None if the folder is not a library."""
    lists = folder / "CMakeLists.txt"
    text = lists.read_text() if lists.exists() else ""
    call = re.search(r"^vmperf_library\((?:LINKS)?([^)]*)\)", text, re.M)
    return set(call[1].split()) if call else None


def dependency_of(header: str, is_system: bool) -> str | None:
    if is_system:
        return next((f"system::{name}" for start, name in LIBRARIES.items() if header.startswith(start)),
                    None)
    return "proto" if header.endswith(".pb-c.h") else header.rpartition("/")[0] or None


def check_source(path: Path, name: str, links: set[str]) -> Iterator[str]:
    text = path.read_text()
    is_pure = name.split("/")[0] in PURE
    for bracket, header in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', text, re.M):
        dependency = dependency_of(header, bracket == "<")
        if dependency not in (None, name) and dependency not in links:
            yield f"{path}: includes {header}, but {dependency} is not in the folder's LINKS"
        if is_pure and not PURE_HEADERS.fullmatch(header):
            yield f"{path}: includes {header}, but the folder must do no I/O"
    if is_pure and (call := CLOCK_CALL.search(text)):
        yield f"{path}: calls {call[1]}, but the folder must depend on its arguments alone"


def check_link(top: str, name: str, link: str, top_of: dict[str, str]) -> Iterator[str]:
    layer, other = name.split("/")[0], link.split("/")[0]
    crosses_programs = top_of[link] not in (top, "common")
    allowed = LAYERS.get(layer, set()) | {layer}
    breaks_layers = top_of[link] == top == "host-collector" and other not in allowed
    if crosses_programs or breaks_layers or (layer in PURE and other not in PURE_DEPENDENCIES):
        yield f"{top}/{name} may not depend on {top_of[link]}/{link}"


def problems(root: Path) -> Iterator[str]:
    graph: dict[str, set[str]] = {}
    top_of: dict[str, str] = {}
    for top in TOPS:
        sources = sorted(path for path in (root / top).glob("*/**/*.[ch]"))
        for path in sources:
            name, links = str(path.parent.relative_to(root / top)), declared_links(path.parent)
            if links is None:
                yield f"{path}: its folder has no vmperf_library()"
                continue
            graph[name], top_of[name] = links, top
            yield from check_source(path, name, links)
    for name, links in graph.items():
        if top_of[name] == "host-collector" and name.split("/")[0] not in LAYERS:
            yield f"host-collector/{name} is in none of the collector's layers"
        for link in sorted(links & graph.keys()):
            yield from check_link(top_of[name], name, link, top_of)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "these folders form a cycle: " + " <- ".join(error.args[1])


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1] if len(sys.argv) > 1 else "."))) or None)
