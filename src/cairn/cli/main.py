"""The `cairn` command: picks a subcommand, and turns its outcome into an exit status."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import tyro

from cairn.cli import commands
from cairn.core.allocator import keep_freed_memory
from cairn.core.errors import RUN_FAILURES, InputError
from cairn.core.imports import allow_user_imports

EXIT_SUCCESS, EXIT_FAILURE, EXIT_BAD_INPUT = 0, 1, 2


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with _log_to_stderr(), allow_user_imports():
            tyro.extras.subcommand_cli_from_dict(
                {
                    "explore": commands.explore,
                    "resume": commands.resume,
                    "evaluate": commands.evaluate,
                    "navigate": commands.navigate,
                    "report": commands.report,
                    "export": commands.export,
                    "compare": commands.compare,
                    "experiment": commands.experiment,
                    "check": commands.check,
                    "maze": commands.maze,
                    "list": commands.list_names,
                },
                prog="cairn",
                description="Exploration for sparse-reward reinforcement learning.",
                args=arguments,
                config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
            )
    except InputError as error:
        print(f"cairn: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except (KeyboardInterrupt, *RUN_FAILURES) as error:
        print(
            f"cairn: {_describe_error(error).rstrip('.')}.",
            *getattr(error, "__notes__", ()),
            file=sys.stderr,
        )
        return EXIT_FAILURE
    return EXIT_SUCCESS


def run() -> None:
    """The console entry point. Process-wide settings belong here, not in the library."""
    # PyTorch reads this on import. By default its idle threads spin for milliseconds, on cores
    # that environments and other programs need.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # frames are too small to parallelize
    keep_freed_memory()
    # Matplotlib would write to the home directory, which may be shared or read-only on a cluster.
    try:
        directory = tempfile.TemporaryDirectory(prefix="cairn-")
    except OSError as error:
        sys.exit(f"cairn: {error}. The temporary directory is full or read-only; set TMPDIR.")
    with directory as temporary_directory:
        os.environ.setdefault("MPLCONFIGDIR", temporary_directory)
        sys.exit(main())


def _describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error) or ("Out of memory" if isinstance(error, MemoryError) else "Stopped")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up now: a live progress line replaces the stream, to keep itself at the bottom.
        print(f"cairn: {record.getMessage()}", file=sys.stderr)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("cairn"), _StderrHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
