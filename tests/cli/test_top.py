"""`vmperf top`, driven under tmux, with real agents."""

import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from programs import run
from service import eventually

pytest_plugins = ["serving"]

COLOUR = re.compile(r"\x1b\[(\d+;)*[34][0-8](;\d+)*m")


class Terminal:
    """An interactive shell in a tmux server of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.tmux("new-session", "-d", "-x", 80, "-y", 24,
                  "env PS1='shell> ' LC_ALL=C.UTF-8 NO_COLOR= dash -i")
        self.wait_for("shell>")
        self.modes = self.state()

    def tmux(self, *arguments):
        return run("tmux", "-u", "-f", "/dev/null", "-S", self.folder / "tmux", *arguments).stdout

    def ask(self, formats):
        return self.tmux("display-message", "-p", formats).strip()

    def state(self):
        return (self.ask("#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}"),
                run("stty", "-g", "-F", self.ask("#{pane_tty}")).stdout)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, *words):
        """Through a script, so that the screen shows none of the words."""
        (self.folder / "command").write_text(f"exec env {shlex.join(map(str, words))} 2>{self.folder}/stderr")
        self.press(f"clear; dash {self.folder}/command", "Enter")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def wait_for(self, pattern):
        return eventually(lambda: re.search(pattern, self.screen(), re.M),
                          lambda: f"{pattern}\n{self.screen()}")

    def child(self):
        shell = self.ask("#{pane_pid}")
        return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())

    def wait_for_shell(self):
        """Returns the last command's status, once the terminal is as it was."""
        self.wait_for("shell> ?$")
        assert self.state() == self.modes
        self.press("echo status=$?.", "Enter")
        return int(self.wait_for(r"status=(\d+)\.")[1])


@pytest.fixture
def terminal(socket_folder):
    terminal = Terminal(socket_folder)
    yield terminal
    terminal.tmux("kill-server")


@pytest.fixture
def top(terminal, vmperf_path, agent):
    """top(*arguments, environment=[]) starts it on the guest web, and waits for its list."""
    def start_top(*arguments, environment=()):
        terminal.type(*environment, vmperf_path, "top", "-I", 100, f"--agent=web={agent.address}", *arguments)
        terminal.wait_for(r"^web +- +- +- - +\S+ +connected")

    return start_top


def test_the_keys(top, terminal, start_agent, start, own_copy, socket_folder):
    loop = own_copy("loop")
    start(loop, "forever", ready="ready")
    db = start_agent()
    top("--agent", f"db={db.address}", "--agent", f"off=unix:{socket_folder}/none", "-n", "absent",
        "-n", loop.name, "--as", "busy")
    terminal.wait_for(r"^db .* connected\n^off .* unreachable\n^web ")
    terminal.press("r")
    terminal.wait_for(r"^web .*\n^off .*\n^db ")
    terminal.press("/", "d", "Enter")
    terminal.wait_for(r"AGENT\n^db .*\n\nIn db:")

    terminal.press("Enter")
    terminal.wait_for(r"^db  agent connected")
    terminal.wait_for(r"^busy +1 +(0\.(?!00)|1\.)\d\d .*[▁-█]{3}.*\n^absent +0 +0\.00 ")
    terminal.press("s", "s", "s", "s")
    terminal.wait_for(r"sorted by name[\s\S]*^absent .*\n^busy ")

    terminal.press("p")
    terminal.wait_for("PAUSED")
    db.stop(signal.SIGTERM)
    terminal.press("m")
    terminal.wait_for(r"^\* db: .*(lost|closed)")
    terminal.press("Escape")
    terminal.wait_for(r"^db  agent connected")
    terminal.press("p")
    terminal.wait_for(r"^db  agent (lost|unreachable)[\s\S]*^busy! +- +- ")

    terminal.press("?")
    terminal.wait_for("not measured, which is not 0")
    terminal.press("End")
    terminal.wait_for("page faults a second")
    terminal.press("q")
    assert terminal.wait_for_shell() == 0
    assert "vmperf: off: " in (socket_folder / "stderr").read_text()


def test_it_follows_the_size(top, terminal):
    top("-n", "absent")
    terminal.tmux("resize-window", "-x", 140, "-y", 40)
    terminal.wait_for(r"^VM +PID .* CPU HISTORY\n(.*\n){37}q quit")
    terminal.tmux("resize-window", "-x", 5, "-y", 2)
    terminal.wait_for(r"\Avmper\nq qui")
    terminal.tmux("resize-window", "-x", 80, "-y", 24)
    terminal.wait_for(r"^VM +CPU .* AGENT\n(.*\n){21}q quit")


@pytest.mark.parametrize("environment, coloured", [([], True), (["NO_COLOR=1"], False), (["LC_ALL=C"], True)])
def test_colours_and_characters_follow_the_environment(top, terminal, environment, coloured):
    top("-n", "absent", environment=environment)
    terminal.wait_for("^absent .*___" if "LC_ALL=C" in environment else "^absent .*▁▁▁")
    assert bool(COLOUR.search(terminal.screen("-e"))) == coloured


def test_a_process_name_cannot_steer_the_terminal(top, terminal, start, own_copy):
    loop = own_copy("loop")
    start(loop.rename(loop.with_name("\x1b]2;owned\a")), "forever", ready="ready")
    terminal.tmux("resize-window", "-x", 80, "-y", 80)
    top("--top", 64)
    terminal.wait_for(re.escape(r"\x1b]2;owned\x07"))
    assert terminal.ask("#{pane_title}") != "owned"


@pytest.mark.parametrize("number, status", [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGHUP, 0),
                                            (signal.SIGQUIT, 0), (signal.SIGABRT, 134), (signal.SIGSEGV, 99)])
def test_the_terminal_is_restored_after_a_signal(top, terminal, number, status):
    top("-n", "absent")
    assert terminal.state() != terminal.modes
    os.kill(terminal.child(), number)
    assert terminal.wait_for_shell() == status


def test_it_can_be_suspended_and_ends_with_its_terminal(top, terminal):
    top("-n", "absent")
    pid = terminal.child()
    terminal.press("C-z")
    terminal.wait_for_shell()
    terminal.press("fg", "Enter")
    terminal.wait_for("^web .* connected")
    terminal.press("?")
    terminal.wait_for("not measured, which is not 0")
    terminal.tmux("respawn-pane", "-k", "dash")
    eventually(lambda: not os.path.exists(f"/proc/{pid}/exe"), lambda: "top has outlived its terminal")


def test_a_run_that_cannot_start_says_why(terminal, vmperf_path, socket_folder):
    terminal.type("TERM=dumb", vmperf_path, "top", "--local")
    eventually(lambda: (socket_folder / "stderr").exists(), terminal.screen)
    assert terminal.wait_for_shell() == 1
    assert 'of type "dumb"' in (socket_folder / "stderr").read_text()


def test_without_a_terminal_it_points_to_stat(vmperf):
    result = vmperf("top", "--local", check=False)
    assert (result.status, result.stdout) == (2, "")
    assert "vmperf stat" in result.stderr
