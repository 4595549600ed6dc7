import pytest

from vsock_guard import vsock_is_blocked


def pytest_sessionstart():
    if not vsock_is_blocked():
        pytest.exit("the tests must not reach this machine's vsock: run them with ./dev cli or ./dev lab", 2)
