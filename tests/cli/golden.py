"""Compares an output with the one that a release gave, which is kept in tests/fixtures/golden/.

Text must stay the same. The other formats may grow, so each has a function here that takes the golden text
and today's, and returns today's without its additions. What is left must equal the golden text. A row is an
addition only if no golden row has its key, so a row that is repeated, moved or missing is a difference.
"""

import csv
import difflib
import io
import json
import os

import pytest

from programs import REPOSITORY

FOLDER = REPOSITORY / "tests/fixtures/golden"
HOW_TO_UPDATE = ("If the new result is a correction, run `VMPERF_UPDATE_GOLDEN=corrections ./dev cli "
                 "tests/cli/test_golden.py` and review `git diff --word-diff tests/fixtures/golden`.")
# The fields and columns that tell the rows of a list or table apart.
KEYS = {"type", "time", "vm", "vm_id", "scope", "target", "metric", "event", "mode", "reason", "key", "name",
        "pid", "vcpu", "code", "column"}


def to_json_lines(values):
    return "".join(json.dumps(value, separators=(",", ":"), ensure_ascii=False) + "\n" for value in values)


def from_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def released_value(golden, value):
    if isinstance(golden, dict) and isinstance(value, dict):
        return {name: released_value(golden[name], value[name]) for name in value if name in golden}
    if not (isinstance(golden, list) and isinstance(value, list)):
        return value
    if not golden:
        return []
    names = sorted(KEYS.intersection(golden[0])) if isinstance(golden[0], dict) else []
    if not names:
        return [*map(released_value, golden, value), *value[len(golden):]]

    def key(row):
        fields = map(row.get, names)
        return tuple(field.get("id") if isinstance(field, dict) else field for field in fields)

    rows = {key(row): row for row in golden}
    return [released_value(rows[key(row)], row) for row in value if key(row) in rows]


def released_table(golden, table):
    """The first row of each table is its header."""
    def key(row):
        return tuple(field for name, field in zip(golden[0], row) if name in KEYS)

    keys = set(map(key, golden[1:]))
    return [row[:len(golden[0])] for row in [table[0], *(row for row in table[1:] if key(row) in keys)]]


def released_text(golden, text):
    return text


def released_json(golden, text):
    return to_json_lines(released_value(from_json_lines(golden), from_json_lines(text)))


def released_csv(golden, text):
    result = io.StringIO()
    tables = (list(csv.reader(io.StringIO(each))) for each in (golden, text))
    csv.writer(result, lineterminator="\n").writerows(released_table(*tables))
    return result.getvalue()


def released_views(golden, text):
    """A paragraph for each view: a line with its name, and then its header and rows as JSON arrays."""
    def views(each):
        paragraphs = (paragraph.split("\n", 1) for paragraph in each.split("\n\n"))
        return {name: from_json_lines(rows) for name, rows in paragraphs}

    old = views(golden)
    return "\n".join(f"{name}\n{to_json_lines(released_table(old[name], table))}"
                     for name, table in views(text).items() if name in old)


def released_metrics(golden, text):
    """A paragraph for each scrape. A released family must have the same series as before, and no others."""
    def family(line):
        return line.removeprefix("# TYPE ").replace("{", " ").split(" ")[0].rstrip("\n")

    families = set(map(family, golden.splitlines()))
    return "".join(line for line in text.splitlines(keepends=True) if family(line) in families)


def describe_difference(golden, text):
    """A diff of long lines is hard to read, so they are broken at their commas."""
    def pieces(each):
        return [piece for line in each.splitlines(keepends=True)
                for piece in (line.split(",") if len(line) > 300 else [line.rstrip("\n")])]

    lines = difflib.unified_diff(pieces(golden), pieces(text), "golden", "now", lineterm="", n=4)
    return "\n".join(list(lines)[:80])


def assert_golden(name, text, released):
    """`released` is the function above for the format of `text`."""
    __tracebackhide__ = True
    path = FOLDER / name
    update = os.environ.get("VMPERF_UPDATE_GOLDEN")
    assert update in (None, "corrections", "all"), "VMPERF_UPDATE_GOLDEN must be `corrections` or `all`"
    golden = text if update == "all" else path.read_bytes().decode()
    now = released(golden, text)
    if update:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(now.encode())
    elif now != golden:
        difference = describe_difference(golden, now)
        pytest.fail(f"{name} has changed:\n{difference}\n{HOW_TO_UPDATE}", pytrace=False)
