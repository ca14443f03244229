"""Tunes the C allocator. It affects the whole process, so only the command calls it."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_MAX_TRIM_THRESHOLD = 2**31 - 1


def keep_freed_memory() -> None:
    """Stop glibc from returning large arrays to the kernel, to fault them in again at every update.

    In a virtual machine that can take a third of an update's time.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_TRIM_THRESHOLD)
