import signal

import pytest

from vsock_guard import vsock_is_blocked


def pytest_sessionstart():
    # So that fixtures still end what they started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not vsock_is_blocked():
        pytest.exit("the tests must not reach this machine's vsock: run them with ./dev cli or ./dev lab", 2)
