"""Where networks run, and at what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from cairn.core.errors import InputError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    elif name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA device here. Set the device to cpu or auto.")
    return torch.device(name)


@contextmanager
def seed_torch(rng: np.random.Generator) -> Iterator[None]:
    """Seed the networks that are built within, and leave the caller's own seed alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = _has_cpu_bfloat16()
    return torch.bfloat16 if is_native else torch.float32


@cache
def _has_cpu_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def use_fast_precision(device: torch.device) -> torch.autocast:
    enabled = get_fast_dtype(device) == torch.bfloat16
    # A weight that was cached for a target, without gradients, must not serve the loss as well.
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)
