"""The wrapper that every test runs under. Nothing here listens or connects."""

import errno
import socket
import sys

import pytest

from programs import REPOSITORY, run
from vsock_guard import NO_SUCH_SOCKET_TYPE


def test_a_vsock_socket_cannot_be_made():
    with pytest.raises(OSError) as refusal:
        socket.socket(socket.AF_VSOCK, socket.SOCK_STREAM)
    assert refusal.value.errno == errno.EAFNOSUPPORT


def test_other_families_reach_the_kernel():
    with pytest.raises(OSError) as refusal:
        socket.socket(socket.AF_UNIX, NO_SUCH_SOCKET_TYPE)
    assert refusal.value.errno == errno.EINVAL


def test_descendants_are_covered():
    probe = "from vsock_guard import vsock_is_blocked; print(vsock_is_blocked())"
    assert run(sys.executable, "-c", probe, cwd=REPOSITORY / "tests/support").stdout == "True\n"
