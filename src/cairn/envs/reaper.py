"""Kills the processes that environments started, however the run itself ends.

Run as a script, this is the watcher: it reads process ids until its pipe closes, which happens
even when the writer is killed, and then kills those that still run.
"""

import subprocess
import sys
from contextlib import suppress

import psutil

_RELEASE, _KILL = "release\n", "kill\n"
CLEANUP_PROCESS_NAME = "cairn-cleanup"
"""In the command line of a process that must outlive the run, such as ViZDoom's cleanup script."""


class ChildProcessReaper:
    """Create it before the environments: processes that exist by then are left alone."""

    def __init__(self) -> None:
        self._known_processes = set(psutil.Process().children(recursive=True))
        self._watcher: subprocess.Popen[str] | None = None

    def register_new_children(self) -> None:
        """Watch the processes that have been started since the last call."""
        new_processes = set(psutil.Process().children(recursive=True)) - self._known_processes
        self._known_processes |= new_processes
        for process in new_processes:
            with suppress(psutil.Error):
                if CLEANUP_PROCESS_NAME not in process.cmdline():
                    self._send_line(f"{process.pid}\n")

    def close(self, kill: bool = False) -> None:
        """With `kill`, the watched processes that still run are killed."""
        if self._watcher:
            self._watcher.communicate(_KILL if kill else _RELEASE)
            self._watcher = None

    def _send_line(self, line: str) -> None:
        if not self._watcher:
            # -P keeps this directory off sys.path, where its modules would shadow others.
            command = [sys.executable, "-P", __file__]
            # A session of its own puts it out of reach of signals to the run's process group.
            self._watcher = subprocess.Popen(
                command, stdin=subprocess.PIPE, text=True, start_new_session=True
            )
            self._known_processes.add(psutil.Process(self._watcher.pid))
        print(line, end="", file=self._watcher.stdin, flush=True)


def run_watcher() -> None:
    processes = []
    for line in sys.stdin:
        if line == _RELEASE:
            return
        if line == _KILL:
            break
        with suppress(psutil.Error):
            processes.append(psutil.Process(int(line)))
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil refuses if the id has passed to another process


if __name__ == "__main__":
    run_watcher()
