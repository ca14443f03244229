"""The memory and CPUs that this process may use, which can be less than the machine has."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil
import torch

PROC_DIRECTORY = Path("/proc/self")


class MemoryLimit(NamedTuple):
    size_bytes: int
    source: str
    """A noun phrase for an error message, such as "the cgroup's memory limit"."""


def get_memory_limit() -> MemoryLimit:
    """The tightest limit on this process's total resident memory."""
    limits = [MemoryLimit(psutil.virtual_memory().total, "the machine's physical memory")]
    for directory in _find_cgroup_directories("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):  # v2 and v1
            sizes = _read_integers(directory / name)
            limits += [MemoryLimit(size, "the cgroup's memory limit") for size in sizes]
    return min([*limits, *_read_rlimits()], key=lambda limit: limit.size_bytes)


def get_cpu_count() -> int:
    """The CPUs that the affinity mask and the cgroup quotas allow, rounded down, at least 1."""
    counts = [os.process_cpu_count() or 1]
    for directory in _find_cgroup_directories("cpu"):
        values = _read_integers(directory / "cpu.max") or [
            *_read_integers(directory / "cpu.cfs_quota_us"),
            *_read_integers(directory / "cpu.cfs_period_us"),
        ]
        match values:
            case [quota, period] if quota > 0 and period > 0:  # v1 writes -1 for no quota
                counts.append(quota // period)
    return max(1, min(counts))


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Use at most `get_cpu_count()` intra-op threads within. PyTorch ignores cgroup quotas."""
    thread_count, cpu_count = torch.get_num_threads(), get_cpu_count()
    if thread_count <= cpu_count:
        yield
        return
    torch.set_num_threads(cpu_count)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _read_rlimits() -> Iterator[MemoryLimit]:
    """An rlimit counts mapped bytes, so those that are mapped but not resident are subtracted."""
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for kind, mapped_bytes, source in (
            (psutil.RLIMIT_AS, usage.vms, "the address space limit (ulimit -v)"),
            (psutil.RLIMIT_DATA, usage.data, "the data segment limit (ulimit -d)"),
        ):
            soft_limit, _ = process.rlimit(kind)
            if soft_limit != psutil.RLIM_INFINITY:
                yield MemoryLimit(max(0, soft_limit - max(0, mapped_bytes - usage.rss)), source)


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """This process's cgroup and its visible ancestors, in v2 and in `controller`'s v1 hierarchy."""
    cgroups = {}  # by file system type
    for line in _read_text(PROC_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            cgroups["cgroup"] = PurePosixPath(path)
    for file_system, options, root, mount_point in _read_mounts():
        if file_system not in cgroups or (file_system == "cgroup" and controller not in options):
            continue
        yield Path(mount_point)
        # A container mounts only its own subtree, so the cgroup's path starts with that root.
        if (cgroup := cgroups[file_system]).is_relative_to(root):
            parts = cgroup.relative_to(root).parts
            yield from (Path(mount_point, *parts[: depth + 1]) for depth in range(len(parts)))


def _read_mounts() -> Iterator[tuple[str, list[str], str, str]]:
    """Each mount's file system type, superblock options, root and mount point."""
    for line in _read_text(PROC_DIRECTORY / "mountinfo").split("\n"):
        mount, separator, superblock = line.partition(" - ")
        if separator:
            root, mount_point = map(_unescape_path, mount.split(" ")[3:5])
            file_system, *_, options = superblock.split(" ")
            yield file_system, options.split(","), root, mount_point


def _unescape_path(path: str) -> str:
    """mountinfo writes whitespace and backslashes as octal escapes."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _read_integers(path: Path) -> list[int]:
    """Empty if the file is unreadable or holds "max", which means no limit."""
    try:
        return [int(field) for field in _read_text(path).split()]
    except ValueError:
        return []


def _read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
