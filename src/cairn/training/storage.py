"""Plain data on disk: written atomically, and read without executing anything."""

import errno
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from cairn.core.errors import InputError
from cairn.core.spaces import OBSERVATION_FIELDS, make_observation_dtype

_ARRAY_TAG = "__numpy__"  # torch's safe loader refuses NumPy arrays, so they are stored as tensors
_OBSERVATIONS_TAG = "__observations__"
_EMPTY_BYTES = "__empty_bytes__"  # which it refuses too
_PLAIN_TYPES = {int, float, bool, str, type(None)}
# That loader is pure Python and slow per object, so a long list is stored as a few large ones.
_MIN_LONG_LIST_LENGTH = 8
_JSON_TAG, _COLUMNS_TAG, _CONCATENATED_TAG = "__json__", "__columns__", "__concatenated__"


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` only once it is complete."""
    temporary_path = path.with_name(f"{path.name}.draft")
    try:
        with explain_write_errors(path):
            with temporary_path.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise InputError(
                f"Cannot write {path}: {error.strerror}. "
                "The directory is read-only; make it writable, or work on a copy."
            ) from None
        raise OSError(error.errno, error.strerror, str(path)) from error


def append_bytes(path: Path, content: bytes) -> None:
    """Appends all of `content` or none."""
    size = path.stat().st_size if path.exists() else 0
    with explain_write_errors(path):
        try:
            with path.open("ab") as file:
                file.write(content)
        except OSError:
            with suppress(OSError):
                os.truncate(path, size)
            raise


def sync_path(path: Path) -> None:
    """Make a file's content, or the renames within a directory, survive a power loss."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # from file systems that cannot sync a directory
            raise
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode())


def write_data(path: Path, data: dict[str, Any]) -> None:
    content = io.BytesIO()  # writing by itself, torch would report a full disk obscurely
    torch.save(_pack(data), content)
    with write_atomically(path) as file:
        file.write(content.getbuffer())


def read_data(path: Path) -> dict[str, Any]:
    try:
        return _unpack(torch.load(path, map_location="cpu", weights_only=True))
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except MemoryError:
        raise
    except Exception as error:  # a foreign file can fail in any way
        raise InputError(
            f"{path} is missing, cut off or not a Cairn checkpoint. Restore it from a copy."
        ) from error


def _pack(value: Any) -> Any:
    """Refuses what `read_data` would refuse, so that it never replaces a good checkpoint."""
    if type(value) in _PLAIN_TYPES or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray) and value.dtype.names == tuple(OBSERVATION_FIELDS):
        return {_OBSERVATIONS_TAG: [_pack(value[field]) for field in value.dtype.names]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {_ARRAY_TAG: torch.from_numpy(value.copy())}  # torch refuses some kinds of view
    if isinstance(value, bytes):
        return value or _EMPTY_BYTES
    if isinstance(value, np.generic):
        return _pack(value.item())
    if isinstance(value, dict):
        return {_pack(key): _pack(item) for key, item in value.items()}
    if type(value) is list and len(value) >= _MIN_LONG_LIST_LENGTH:
        return _pack_long_list(value)
    if type(value) in (list, tuple, set):
        return type(value)(map(_pack, value))
    raise InputError(
        f"A {type(value).__name__} cannot go into a checkpoint. Keep the state of a bonus or an "
        "environment in numbers, strings, arrays and tensors, and their lists, sets and dicts."
    )


def _pack_long_list(items: list[Any]) -> Any:
    types = set(map(type, items))
    if types <= _PLAIN_TYPES:
        return {_JSON_TAG: json.dumps(items)}
    if types == {dict} and items[0] and len(set(map(tuple, items))) == 1:
        return {_COLUMNS_TAG: _pack({key: [item[key] for item in items] for key in items[0]})}
    are_arrays = types == {np.ndarray} and all(item.ndim for item in items)
    if are_arrays and len({(item.dtype, item.shape[1:]) for item in items}) == 1:
        return {_CONCATENATED_TAG: _pack([np.concatenate(items), list(map(len, items))])}
    return list(map(_pack, items))


def _unpack(value: Any) -> Any:
    if isinstance(value, dict):
        if _JSON_TAG in value:
            return json.loads(value[_JSON_TAG])
        if _COLUMNS_TAG in value:
            columns = _unpack(value[_COLUMNS_TAG])
            rows = zip(*columns.values(), strict=True)
            return [dict(zip(columns, row, strict=True)) for row in rows]
        if _CONCATENATED_TAG in value:
            array, lengths = _unpack(value[_CONCATENATED_TAG])
            return [array[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]
        if _ARRAY_TAG in value:
            return value[_ARRAY_TAG].numpy()
        if _OBSERVATIONS_TAG in value:
            fields = _unpack(value[_OBSERVATIONS_TAG])
            axis_count = fields[0].ndim - 1
            dtype = make_observation_dtype(*(field.shape[axis_count:] for field in fields))
            observations = np.zeros(fields[0].shape[:axis_count], dtype)
            for name, field in zip(OBSERVATION_FIELDS, fields, strict=False):
                observations[name] = field
            return observations
        return {_unpack(key): _unpack(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(map(_unpack, value))
    return b"" if isinstance(value, str) and value == _EMPTY_BYTES else value
