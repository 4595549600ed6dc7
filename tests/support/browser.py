"""Drives headless Chromium, with no network, through the DevTools protocol on a pair of pipes."""

import base64
import itertools
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from programs import TIMEOUT

# Chromium wants the pipes as descriptors 3 and 4. Its own sandbox cannot run as root.
LAUNCH = ('exec chromium --headless --remote-debugging-pipe --no-sandbox --no-zygote --disable-gpu '
          '--disable-background-networking --disable-component-update --no-first-run --disable-dev-shm-usage '
          '--host-resolver-rules="MAP * ~NOTFOUND" --user-data-dir="$0" 3<&0 4>&1 </dev/null >/dev/null')


class Browser:
    """One tab. `events` has what the page has done: its requests, its errors."""

    def __init__(self, width: int = 1280, height: int = 900, phone: bool = False):
        self._folder = tempfile.TemporaryDirectory(prefix="vmperf-browser-", ignore_cleanup_errors=True)
        self._process = subprocess.Popen(["sh", "-c", LAUNCH, self._folder.name], stdin=subprocess.PIPE,
                                         stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0,
                                         start_new_session=True)
        self._numbers = itertools.count(1)
        self._unread = b""
        self._tab: dict[str, str] = {}
        self.events: list[Any] = []
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1,
                  mobile=phone)
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._folder.cleanup()

    def call(self, method: str, **parameters: Any) -> Any:
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": parameters, **self._tab}
        assert self._process.stdin
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != number:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def open(self, path: Path) -> None:
        self.events.clear()
        self.call("Page.navigate", url=path.resolve().as_uri())
        while not self._events("Page.loadEventFired"):
            self.events.append(self._receive())

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def click(self, x: float, y: float) -> None:
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def tap(self, x: float, y: float) -> None:
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self._lift_finger()

    def drag(self, x: float, to_x: float, y: float) -> None:
        for kind, at in (("mousePressed", x), ("mouseMoved", to_x), ("mouseReleased", to_x)):
            self.call("Input.dispatchMouseEvent", type=kind, x=at, y=y, button="left", clickCount=1)

    def swipe(self, x: float, to_x: float, y: float) -> None:
        for kind, at in (("touchStart", x), ("touchMove", (x + to_x) / 2), ("touchMove", to_x)):
            self.call("Input.dispatchTouchEvent", type=kind, touchPoints=[{"x": at, "y": y}])
        # Lifting a moving finger is a fling, and Chromium takes the next tap for the end of that.
        time.sleep(0.2)
        self._lift_finger()

    def _lift_finger(self) -> None:
        """The click that a touch stands for comes later, so this waits for two frames."""
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.call("Runtime.evaluate", awaitPromise=True,
                  expression="new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def hover(self, x: float, y: float) -> None:
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def press(self, key: str) -> None:
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key)

    def type(self, text: str) -> None:
        self.call("Input.insertText", text=text)

    def screenshot(self) -> bytes:
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def requests(self) -> list[str]:
        return [event["request"]["url"] for event in self._events("Network.requestWillBeSent")]

    def errors(self) -> list[Any]:
        return self._events("Runtime.exceptionThrown") + self._events("Log.entryAdded")

    def _events(self, method: str) -> list[Any]:
        return [event["params"] for event in self.events if event.get("method") == method]

    def _receive(self) -> Any:
        pipe = self._process.stdout
        assert pipe
        while b"\0" not in self._unread:
            assert select.select([pipe], [], [], 2 * TIMEOUT)[0], "Chromium does not answer"
            more = pipe.read(1 << 16)
            assert more, "Chromium has ended"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)
