"""Memory and CPU limits, read from fake cgroup trees."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from cairn.core import resources
from cairn.core.resources import get_cpu_count, get_memory_limit, limit_torch_threads

GIB = 2**30
PHYSICAL = (64 * GIB, "the machine's physical memory")
CGROUP_SOURCE = "the cgroup's memory limit"
V1_UNLIMITED = 9223372036854771712


@pytest.fixture(autouse=True)
def _fake_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "PROC_DIRECTORY", tmp_path / "proc")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (-1, -1), raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)


def write_cgroups(files, cgroup="/jobs/run", root="/"):
    """A hybrid system: the v2 hierarchy, and v1 hierarchies for memory, cpu and cpuset."""
    directory = Path.cwd() / "sys fs"
    escaped = str(directory).replace(" ", r"\040")
    mounts = ["20 1 8:1 / / rw - ext4 /dev/sda1 rw"]
    mounts.append(f"21 20 0:1 {root} {escaped}/v2 rw shared:1 - cgroup2 cgroup2 rw")
    memberships = [f"0::{cgroup}"]
    for index, names in enumerate(["memory", "cpu,cpuacct", "cpuset"], 1):
        mounts.append(f"2{index + 1} 20 0:2 {root} {escaped}/{names} rw - cgroup none rw,{names}")
        memberships.append(f"{index}:{names}:{'/other' if names == 'cpuset' else cgroup}")
    contents = {directory / name: value for name, value in files.items()}
    contents[resources.PROC_DIRECTORY / "mountinfo"] = "\n".join(mounts)
    contents[resources.PROC_DIRECTORY / "cgroup"] = "\n".join(memberships)
    for path, value in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")


def test_without_cgroups_the_machine_is_the_limit():
    assert (get_memory_limit(), get_cpu_count()) == (PHYSICAL, 16)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"v2/jobs/run/memory.max": GIB}, (GIB, CGROUP_SOURCE)),
        ({"v2/jobs/run/memory.max": 2 * GIB, "v2/jobs/memory.max": GIB}, (GIB, CGROUP_SOURCE)),
        ({"v2/jobs/run/memory.max": "max", "v2/memory.max": GIB}, (GIB, CGROUP_SOURCE)),
        ({"memory/jobs/run/memory.limit_in_bytes": GIB}, (GIB, CGROUP_SOURCE)),
        ({"memory/jobs/memory.limit_in_bytes": GIB}, (GIB, CGROUP_SOURCE)),
        ({"memory/jobs/run/memory.limit_in_bytes": V1_UNLIMITED}, PHYSICAL),
        ({"v2/jobs/run/memory.max": "max", "v2/jobs/sibling/memory.max": GIB}, PHYSICAL),
    ],
)
def test_the_memory_limit_is_the_least_of_the_cgroup_and_its_ancestors(files, expected):
    write_cgroups(files)
    assert get_memory_limit() == expected


@pytest.mark.parametrize(
    ("cgroup", "root", "directory"),
    [
        ("/", "/", "v2"),
        ("/docker/abc", "/docker/abc", "v2"),
        ("/docker/abc/run", "/docker/abc", "v2/run"),
        ("/", "/docker/abc", "v2"),
    ],
)
def test_a_container_mounts_a_subtree(cgroup, root, directory):
    files = {f"{directory}/memory.max": GIB, f"{directory}/cpu.max": "200000 100000"}
    write_cgroups(files, cgroup, root)
    assert (get_memory_limit().size_bytes, get_cpu_count()) == (GIB, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="rlimits are read on Linux only")
@pytest.mark.parametrize(
    ("name", "expected_gib", "option"), [("RLIMIT_AS", 4, "-v"), ("RLIMIT_DATA", 7, "-d")]
)
def test_an_rlimit_excludes_mapped_memory_that_is_not_resident(
    monkeypatch, name, expected_gib, option
):
    def get_rlimit(_, kind):
        return 8 * GIB if kind == getattr(psutil, name) else psutil.RLIM_INFINITY, -1

    usage = SimpleNamespace(rss=GIB, vms=5 * GIB, data=2 * GIB)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: usage)
    monkeypatch.setattr(psutil.Process, "rlimit", get_rlimit)
    limit = get_memory_limit()
    assert limit.size_bytes == expected_gib * GIB
    assert f"ulimit {option}" in limit.source


@pytest.mark.parametrize(
    ("quota", "expected"), [(None, 16), (400_000, 4), (250_000, 2), (10_000, 1), (6_400_000, 16)]
)
@pytest.mark.parametrize("cgroup", ["jobs/run", "jobs"])
@pytest.mark.parametrize("version", [1, 2])
def test_the_cpu_count_follows_the_quota(version, cgroup, quota, expected):
    if version == 1:
        prefix = f"cpu,cpuacct/{cgroup}/cpu.cfs"
        write_cgroups({f"{prefix}_quota_us": quota or -1, f"{prefix}_period_us": 100_000})
    else:
        write_cgroups({f"v2/{cgroup}/cpu.max": f"{quota or 'max'} 100000"})
    assert get_cpu_count() == expected


@pytest.mark.parametrize(("thread_count", "expected"), [(1, 1), (3, 2)])
def test_torch_threads_are_only_lowered_and_are_restored(request, thread_count, expected):
    write_cgroups({"v2/cpu.max": "200000 100000"})
    original_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(original_count))
    torch.set_num_threads(thread_count)
    with pytest.raises(RuntimeError, match=f"^{expected} threads"), limit_torch_threads():
        raise RuntimeError(f"{torch.get_num_threads()} threads")
    assert torch.get_num_threads() == thread_count
