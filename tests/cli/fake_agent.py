"""A scripted agent on a Unix socket. It speaks through Python's protobuf, so it also checks our codec."""

import importlib
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

from programs import REPOSITORY


def load_schemas(*names):
    with tempfile.TemporaryDirectory() as folder:
        schemas = sorted(path.name for path in (REPOSITORY / "proto").glob("*.proto"))
        subprocess.run(["protoc", f"--python_out={folder}", *schemas], cwd=REPOSITORY / "proto", check=True)
        sys.path.insert(0, folder)
        try:
            return [importlib.import_module(name) for name in names]
        finally:
            sys.path.remove(folder)


envelope_pb2, count_pb2 = load_schemas("envelope_pb2", "count_pb2")
Envelope = envelope_pb2.Envelope


def frame(envelope):
    body = envelope.SerializeToString()
    return struct.pack(">I", len(body)) + body


def hello(oldest=1, newest=1, methods=(), boot=""):
    return Envelope(hello=envelope_pb2.Hello(oldest_version=oldest, newest_version=newest, software="9.9",
                                             methods=methods, boot=boot))


def receive_exactly(connection, size):
    data = b""
    with suppress(ConnectionResetError):
        while len(data) < size and (more := connection.recv(size - len(data))):
            data += more
    return data if len(data) == size else None


def receive(connection):
    """The next envelope, or None once the connection is over."""
    header = receive_exactly(connection, 4)
    body = header and receive_exactly(connection, struct.unpack(">I", header)[0])
    return Envelope.FromString(body) if body else None


def counter(raw=0, enabled_ns=0, running_ns=None, scaled=None, **fields):
    return count_pb2.Reading.Counter(raw=raw, enabled_ns=enabled_ns, scaled=raw if scaled is None else scaled,
                                     running_ns=enabled_ns if running_ns is None else running_ns, **fields)


class FakeAgent:
    """Listens until closed. Its Nth reading says that every event of every target is N * 1,000,000.

    Override `reading`, `answer` or `converse` for anything else.
    """

    boot = "first"

    def __init__(self, path):
        self.path = path
        self.address = f"unix:{path}"
        self.connections = 0
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        self.listener.listen()
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with suppress(OSError):
            while True:
                connection = self.listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self.serve, args=(connection,), daemon=True).start()

    def serve(self, connection):
        with connection, suppress(OSError):
            self.converse(connection)

    def converse(self, connection):
        receive(connection)
        connection.sendall(frame(hello(methods=["ping", "watch", "read"], boot=self.boot)))
        state = {"watch": None, "readings": 0, "connection": connection}
        while envelope := receive(connection):
            body = self.answer(envelope.call, state)
            if body is not None:
                connection.sendall(frame(Envelope(reply=envelope_pb2.Reply(id=envelope.call.id, body=body))))

    def answer(self, call, state):
        """The reply's body, or None to send no reply."""
        if call.method == "watch":
            state.update(watch=count_pb2.Watch.FromString(call.body), readings=0)
            return count_pb2.WatchReply(events=[{} for _ in state["watch"].events]).SerializeToString()
        if call.method == "read":
            state["readings"] += 1
            return self.reading(state["watch"], state["readings"]).SerializeToString()
        return b""

    def reading(self, watch, number):
        amount = number * 1_000_000
        return count_pb2.Reading(time_ns=amount, targets=[
            count_pb2.Reading.Target(selector=index, name=b"busy", processes=1, threads=1, matched=True,
                                     watched_ns=amount, cpu_ns=amount, cpu_measured=True,
                                     events=[counter(amount, amount) for _ in watch.events])
            for index in range(len(watch.selectors))])
