import logging
import os
import re
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from cairn.envs.registry import is_thread_safe

THREAD_SAFE_NAME = re.compile(
    r"grid_envs:|task_envs:|user_code:|rooms:|<factory> (Grid|FloorPlan)CorridorEnv"
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the networks are small, and one thread is deterministic


@pytest.fixture(autouse=True)
def _isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _disable_cuda(request, monkeypatch):
    """With device="auto" a run selects a GPU, where seeded results are not deterministic."""
    if request.path.name != "test_cuda.py":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(autouse=True)
def _use_thread_backend_for_test_envs(monkeypatch):
    """Forking 32 workers takes longer than a tiny run. `toy_envs` keeps the default backend."""
    monkeypatch.setattr(
        "cairn.training.config.is_thread_safe",
        lambda name, arguments: THREAD_SAFE_NAME.match(name) or is_thread_safe(name, arguments),
    )


@pytest.fixture(autouse=True)
def _disable_trace_log(monkeypatch):
    """pytest attaches its handlers to this logger, which makes PyTorch record every operation."""
    monkeypatch.setattr("torch._logging._internal.trace_log", logging.Logger("unused"))


@pytest.fixture
def no_reports(monkeypatch):
    """Disable report generation, which takes longer than a tiny run."""
    for module in ("experiments.trials", "report.page"):  # the first imports from the second
        monkeypatch.setattr(f"cairn.{module}.write_report", lambda *_: None)
