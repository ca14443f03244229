"""Lossless, write-once storage for consecutive steps of an episode."""

import io
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from compression import zstd
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cairn.core.errors import InputError
from cairn.training.storage import explain_write_errors

MAX_INLINE_BYTES = 8192  # a smaller chunk goes into the checkpoint, which saves a file and an fsync
MAX_ALWAYS_COMPRESSED_BYTES = 65_536
MIN_UNSTACKED_ROW_BYTES = 8192  # larger rows are written one by one, which saves copying them
SAMPLE_BYTES = 32_768
MIN_COMPRESSION_RATIO = 8  # zstd is several times as slow on data that compresses less
COMPRESSION_LEVEL = 1


@dataclass(frozen=True)
class Chunk:
    row_count: int
    raw_bytes: int
    stored_bytes: int
    content: bytes | int
    """Arrays in .npy format, one after another, or the id of the file that holds them."""


class ChunkStore:
    """A file is deleted once no running episode, archive or checkpoint refers to it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._reference_counts: Counter[int] = Counter()
        self._committed_ids: set[int] = set()

    def open(self, chunks: Sequence[Chunk]) -> None:
        """Start with the last checkpoint's `chunks`, and delete what a crash left beside them."""
        self._reference_counts, self._committed_ids = Counter(), set()
        self.commit(chunks)
        for path in set(self.directory.glob("*")) - set(map(self._get_path, self._committed_ids)):
            path.unlink()

    def write(self, columns: Sequence[Sequence[Any]]) -> Chunk:
        """Each column is read back as one array. The caller holds the first reference."""
        pieces = [piece for column in columns for piece in _serialize_column(column)]
        raw_bytes = sum(map(len, pieces))
        sample = max(reversed(pieces), key=len)[:SAMPLE_BYTES]
        if raw_bytes <= MAX_ALWAYS_COMPRESSED_BYTES or _is_compressible(sample):
            compressor = zstd.ZstdCompressor(COMPRESSION_LEVEL)
            compressor.set_pledged_input_size(raw_bytes)  # it then allocates no more than that
            pieces = [memoryview(b"".join([*map(compressor.compress, pieces), compressor.flush()]))]
        sizes = len(columns[0]), raw_bytes, sum(map(len, pieces))
        if sizes[-1] <= MAX_INLINE_BYTES:
            return Chunk(*sizes, b"".join(pieces))
        file_id = secrets.randbits(63)
        with explain_write_errors(path := self._get_path(file_id)):
            self.directory.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(pieces)
        self._reference_counts[file_id] = 1
        return Chunk(*sizes, file_id)

    def read(self, chunk: Chunk) -> list[np.ndarray]:
        try:
            content = chunk.content
            data = content if isinstance(content, bytes) else self._get_path(content).read_bytes()
            if not data.startswith(np.lib.format.MAGIC_PREFIX):
                data = zstd.decompress(data)
            buffer, arrays = io.BytesIO(data), []
            while buffer.tell() < len(data):
                arrays.append(np.lib.format.read_array(buffer))
        except (OSError, ValueError, zstd.ZstdError) as error:
            raise InputError(
                f"A recorded episode in {self.directory} is missing or damaged ({error}). "
                "If the run is still training, try again; otherwise restore it from a copy."
            ) from None
        return arrays

    def retain(self, chunks: Iterable[Chunk]) -> None:
        self._reference_counts.update(_get_file_ids(chunks))

    def release(self, chunks: Iterable[Chunk]) -> None:
        self._release_files(_get_file_ids(chunks))

    def list_uncommitted_paths(self, chunks: Iterable[Chunk]) -> list[Path]:
        """The files that must reach the disk before a checkpoint refers to `chunks`."""
        return [self._get_path(file_id) for file_id in _get_file_ids(chunks) - self._committed_ids]

    def commit(self, chunks: Iterable[Chunk]) -> None:
        """A checkpoint that refers to `chunks` has replaced the previous one."""
        previous_ids, self._committed_ids = self._committed_ids, _get_file_ids(chunks)
        self._reference_counts.update(self._committed_ids)
        self._release_files(previous_ids)

    def _release_files(self, file_ids: set[int]) -> None:
        for file_id in file_ids:
            self._reference_counts[file_id] -= 1
            if not self._reference_counts[file_id]:
                del self._reference_counts[file_id]
                self._get_path(file_id).unlink(missing_ok=True)

    def _get_path(self, file_id: int) -> Path:
        return self.directory / f"{file_id:016x}.chunk"


def _get_file_ids(chunks: Iterable[Chunk]) -> set[int]:
    return {chunk.content for chunk in chunks if isinstance(chunk.content, int)}


def _serialize_column(column: Sequence[Any]) -> list[memoryview]:
    """The .npy file of `np.array(column)`, in pieces."""
    first = np.asarray(column[0])
    if first.nbytes >= MIN_UNSTACKED_ROW_BYTES and all(
        np.asarray(r).dtype == first.dtype for r in column
    ):
        arrays = [np.ascontiguousarray(row) for row in column]
    else:
        arrays = [np.array(column, order="C")]
    header = io.BytesIO()
    fields = {"descr": arrays[0].dtype.str, "shape": (len(column), *first.shape)}
    np.lib.format.write_array_header_1_0(header, fields | {"fortran_order": False})
    return [header.getbuffer(), *(array.reshape(-1).view(np.uint8).data for array in arrays)]


def _is_compressible(sample: memoryview) -> bool:
    return MIN_COMPRESSION_RATIO * len(zstd.compress(sample, COMPRESSION_LEVEL)) <= len(sample)
