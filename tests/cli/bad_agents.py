"""bad_agents.py FOLDER KIND...: an agent that misbehaves at FOLDER/KIND.sock, for each KIND.

It prints "ready", and then a kind's name each time that it has done its worst. It makes its bytes itself,
since no library would make some of them.
"""

import itertools
import os
import random
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Callable, Iterator

FRAME_MAX = 1 << 20
EVIL = b'"} 1\nevil_total{a="\\\x1b[2J\x1b]2;x\x07\xff\xc2\x9b\xe2\x80\xae'


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def fields(message: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each field's number, and its integer or its bytes."""
    rest = iter(message)

    def take_varint(first: int) -> int:
        return first if first < 128 else first & 127 | take_varint(next(rest)) << 7

    for first in rest:
        key, value = take_varint(first), take_varint(next(rest))
        yield key >> 3, value, bytes(itertools.islice(rest, value if key & 7 == 2 else 0))


def frame(envelope: bytes) -> bytes:
    return len(envelope).to_bytes(4, "big") + envelope


def reply(call: int, body: bytes) -> bytes:
    return frame(field(4, field(1, call) + field(2, body)))


HELLO = frame(field(1, field(1, 1) + field(2, 1) + field(3, EVIL) + field(4, b"watch") + field(4, b"read")))


class Peer:
    """One collector's connection."""

    def __init__(self, kind: str, connection: socket.socket):
        self.number = connection.fileno()
        self.kind = kind
        self.send = connection.sendall
        self.file = connection.makefile("rb")
        self.events = self.selectors = 0

    def report(self) -> None:
        os.write(1, f"{self.kind}\n".encode())

    def reads(self) -> Iterator[int]:
        """Behaves well, but leaves each call of "read" to the caller, by its id."""
        self.send(HELLO)
        while header := self.file.read(4):
            kind, _, content = next(fields(self.file.read(int.from_bytes(header, "big"))))
            call = {number: (value, data) for number, value, data in fields(content)}
            if kind != 3:
                continue
            if call[2][1] == b"read":
                yield call[1][0]
                continue
            watch = [number for number, _, _ in fields(call.get(3, (0, b""))[1])]
            if call[2][1] == b"watch":
                self.selectors, self.events = watch.count(1), watch.count(2)
            self.send(reply(call[1][0], field(1, field(4, EVIL)) * watch.count(2)))

    def counts(self, value: int) -> bytes:
        """What a target holds beside its selector and its name."""
        counter = b"".join(field(number, value) for number in (2, 3, 4, 5))
        return field(4, 1) + field(6, 1) + field(7, value) + field(8, value) + field(9, 1) + \
            field(13, counter) * self.events

    def reading(self, value: int, extra: bytes = b"") -> bytes:
        return b"".join(field(2, field(1, i) + self.counts(value) + extra) for i in range(self.selectors))


def noise(peer: Peer) -> None:
    peer.report()
    peer.send(frame(random.Random(1).randbytes(5000)) + random.Random(2).randbytes(1 << 16))


def huge(peer: Peer) -> None:
    peer.report()
    peer.send(HELLO + b"\xff\xff\xff\xff")
    while True:
        peer.send(bytes(FRAME_MAX))


def repeated(peer: Peer) -> None:
    """protobuf-c merges each repetition of a submessage with all the ones before."""
    peer.report()
    peer.send(frame(field(1, field(4, b"")) * (FRAME_MAX // 4)))


def flood(peer: Peer) -> None:
    for call in peer.reads():
        peer.report()
        while True:
            peer.send(reply(call, peer.reading(1)) * 1000)


def drip(peer: Peer) -> None:
    """All but the end of the largest frame, and then a byte a second."""
    next(peer.reads())
    peer.send(FRAME_MAX.to_bytes(4, "big") + bytes(FRAME_MAX - 1000))
    while True:
        peer.send(b"\0")
        peer.report()
        time.sleep(1)


def deaf(peer: Peer) -> None:
    """It never reads, and answers the calls that it guesses were made."""
    peer.send(HELLO)
    for call in itertools.count(1):
        peer.report()
        time.sleep(2)
        peer.send(reply(call, b""))


def backwards(peer: Peer) -> None:
    for call, value in zip(peer.reads(), itertools.cycle([10**9, 2 * 10**9, 5, 2**63 - 1, 0])):
        peer.send(reply(call, peer.reading(value)))
        if value == 0:
            peer.report()


def bulky(peer: Peer) -> None:
    """Valid readings, as large as they may be."""
    for call in peer.reads():
        peer.send(reply(call, peer.reading(call) + field(15, 0) * 40_000 + field(15, bytes(900_000))))
        peer.report()


def evil(peer: Peer) -> None:
    """Its text is new each time, and would be syntax in every output."""
    for call in peer.reads():
        text = b"%d" % call + EVIL
        peer.send(reply(call, peer.reading(call, field(2, text) + field(12, text))))
        peer.report()


def names(peer: Peer) -> None:
    """64 targets with new names in each reading, as for --top 64. Some are late. It reports each 6,400."""
    template = b""
    for number, call in enumerate(peer.reads(), 1):
        template = template or b"".join(field(2, field(2, b"%02d" % i + b"?" * 14) + peer.counts(1000))
                                        for i in range(64))
        if number % 40 == 0:
            time.sleep(0.03)
        peer.send(reply(call, template.replace(b"?" * 14, b"%06d%08d" % (peer.number, call))))
        if number % 100 == 0 or peer.selectors > 1:
            peer.report()


KINDS: dict[str, Callable[[Peer], None]] = {
    kind.__name__: kind for kind in (noise, huge, repeated, flood, drip, deaf, backwards, bulky, evil, names)}


def misbehave(kind: str, connection: socket.socket) -> None:
    with connection, suppress(ConnectionError, StopIteration):
        peer = Peer(kind, connection)
        with peer.file:
            KINDS[kind](peer)
            peer.file.read()


def accept(kind: str, listener: socket.socket) -> None:
    while True:
        threading.Thread(target=misbehave, args=(kind, listener.accept()[0])).start()


def main(folder: str, kinds: list[str]) -> None:
    listeners = [socket.create_server(f"{folder}/{kind}.sock", family=socket.AF_UNIX) for kind in kinds]
    print("ready", flush=True)
    for kind, listener in zip(kinds, listeners):
        threading.Thread(target=accept, args=(kind, listener)).start()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
