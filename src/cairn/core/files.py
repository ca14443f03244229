"""Input files, within size limits."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from cairn.core.errors import InputError

MAX_TEXT_BYTES = 1_000_000


def check_file_size(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> None:
    if path.is_file() and (size := path.stat().st_size) > max_bytes:
        raise InputError(
            f"{path} has {size:,} bytes, and the limit is {max_bytes:,}. Check the path."
        )


def load_arrays(path: Path, max_bytes: int) -> dict[str, np.ndarray]:
    """The arrays of an .npz file by name, or that of an .npy file under the file's stem."""
    try:
        if path.suffix.lower() == ".npy":
            check_file_size(path, max_bytes)
            return {path.stem: np.array(np.lib.format.open_memmap(path, "r"))}
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= max_bytes:
            with np.load(path) as arrays:
                return {name: np.asarray(array) for name, array in arrays.items()}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{error}. Give an .npz file of plain arrays.") from None
    raise InputError(f"It unpacks to {size:,} bytes, and the limit is {max_bytes:,}.")
