"""Tells whether this process runs under no-vsock (no-vsock.c)."""

import errno
import socket

NO_SUCH_SOCKET_TYPE = 0x7FFF0000


def vsock_is_blocked() -> bool:
    """Makes no socket either way: the kernel rejects the type with EINVAL, unless a filter answers first."""
    try:
        socket.socket(socket.AF_VSOCK, NO_SUCH_SOCKET_TYPE).close()
    except OSError as error:
        return error.errno != errno.EINVAL
    return False
