"""What the tests of record, report and diff share."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from programs import SANITIZED, TIMEOUT, run

# As text_clean leaves tests/tools/simulation.h's.
HOSTILE_NAME = "=cmd|'</script><img src=x onerror=document.title=1>\"\\x1b[2J\\xff"


def simulate(path: Path, timeout: float = TIMEOUT, **settings: float) -> str:
    """Records a made-up host; see tests/tools/simulate-recording.c. Returns what that printed."""
    words = (f"{name}={value}" for name, value in settings.items())
    return run(SANITIZED / "tests/tools/simulate-recording", path, *words, timeout=timeout).stdout


def of_type(kind: str, lines: list[Any]) -> list[Any]:
    return [line for line in lines if line["type"] == kind]


def fingerprint(folder: Path) -> dict[str, str]:
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


def alter(path: Path, script: str) -> None:
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def query(path: Path, sql: str) -> Any:
    """Through the plain shell, which has none of our code."""
    return json.loads(run("sqlite3", "-readonly", "-json", path, sql).stdout or "[]")
