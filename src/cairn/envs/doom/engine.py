"""The lifecycle of one ViZDoom engine process, and the cleanup of its files."""

import contextlib
import errno
import os
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import vizdoom as vzd

from cairn.envs.reaper import CLEANUP_PROCESS_NAME

LAUNCHER = Path(__file__).with_name("launch.sh")
ENGINE_ERRORS = (
    vzd.ViZDoomErrorException,
    vzd.ViZDoomUnexpectedExitException,
    vzd.MessageQueueException,
    vzd.SharedMemoryException,
)
SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
SHARED_MEMORY_BYTES = 2**20  # more than one engine writes; its files are larger, but sparse

# An engine outlives a parent that is killed. This waits on a pipe from the parent, which
# closes however the parent ends, and then kills the engine and removes its files.
CLEANUP_SCRIPT = """
read -r closed
if read -r pid instance < "$1/process"; then
    [ "$closed" ] || kill -KILL "$pid"
    rm -f /dev/shm/ViZDoom*"$instance"
fi
rm -rf "$1"
"""

# Starting an engine forks this process, and starts that overlap can hang before the exec.
_START_LOCK = threading.Lock()


class Engine:
    """A `DoomGame` and its temporary directory. Configure `game`, then call `start`."""

    def __init__(self) -> None:
        self.game = vzd.DoomGame()
        with explain_full_directory():
            working_directory = tempfile.mkdtemp(
                prefix="cairn-doom-", dir=_get_temporary_directory()
            )
        self.working_directory = Path(working_directory).resolve()
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(shutil.rmtree, self.working_directory, ignore_errors=True)
        weakref.finalize(self, self._cleanup.close)  # for users who never call close()

    def start(self) -> None:
        self.game.set_doom_config_path(str(self.working_directory / "engine.ini"))
        with _START_LOCK:
            _require_shared_memory()
            if os.name == "posix":
                self._start_cleanup_process()
            self._cleanup.callback(_close_game, self.game)
            try:
                self.game.init()
            except ENGINE_ERRORS:
                self._require_disk_space()
                raise

    def close(self) -> None:
        """Idempotent, and safe after the engine has died."""
        self._cleanup.close()

    def _require_disk_space(self) -> None:
        """Raise the `OSError` that a failed write in the engine's process cannot report."""
        (self.working_directory / "probe").write_bytes(os.urandom(4096))

    def _start_cleanup_process(self) -> None:
        executable = Path(vzd.__file__).with_name("vizdoom")
        (self.working_directory / "executable").write_bytes(os.fsencode(executable) + b"\n")
        self.game.set_vizdoom_path(str(LAUNCHER))
        cleanup_process = subprocess.Popen(
            ["/bin/sh", "-c", CLEANUP_SCRIPT, CLEANUP_PROCESS_NAME, self.working_directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of signals to the parent's group
        )
        self._cleanup.callback(cleanup_process.communicate, b"closed\n")


@contextlib.contextmanager
def explain_full_directory() -> Iterator[None]:
    """Make a lack of space, inodes or quota name the temporary directory."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or isinstance(error, _SharedMemoryError):
            raise
        raise OSError(
            error.errno,
            f"The temporary directory {_get_temporary_directory()} has no space left for "
            "ViZDoom's files. Free some space there, or set TMPDIR to another directory.",
        ) from error


class _SharedMemoryError(OSError):
    """`SHARED_MEMORY_DIRECTORY` is full."""


def _get_temporary_directory() -> str:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:  # no candidate is writable; using the first one reveals the cause
        return os.getenv("TMPDIR") or "/tmp"


def _require_shared_memory() -> None:
    """Checked beforehand, since a write to a full tmpfs kills this process with SIGBUS."""
    if not SHARED_MEMORY_DIRECTORY.is_dir():
        return
    total_bytes, _, free_bytes = shutil.disk_usage(SHARED_MEMORY_DIRECTORY)
    if total_bytes and free_bytes < SHARED_MEMORY_BYTES:  # an unlimited tmpfs reports a size of 0
        raise _SharedMemoryError(
            errno.ENOSPC,
            f"The shared memory directory {SHARED_MEMORY_DIRECTORY} has no space left for "
            f"ViZDoom: {free_bytes:,} bytes are free, and each engine needs "
            f"{SHARED_MEMORY_BYTES:,}. Free some space there, or enlarge it (Docker: --shm-size).",
        )


def _close_game(game: vzd.DoomGame) -> None:
    with contextlib.suppress(*ENGINE_ERRORS):
        game.close()
