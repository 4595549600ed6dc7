"""The programs of the last release, for tests of old and new versions together."""

import functools
from pathlib import Path

import pytest

from programs import REPOSITORY, run

NO_HISTORY = 77


@functools.cache
def released_build(*what: str) -> Path:
    """A folder with bin/vmperf and bin/vmperf-agent. Without git's history, the calling test is skipped."""
    build = run(REPOSITORY / "tests/support/build-release", *what, check=False, timeout=900)
    if build.status == NO_HISTORY:
        pytest.skip(build.stderr.strip())
    assert build.status == 0, build.describe()
    return Path(build.stdout.strip())
