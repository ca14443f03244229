"""Fashion-MNIST (Xiao et al., 2017; MIT license, Zalando SE), from a directory or its publisher."""

import gzip
import hashlib
import urllib.request
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cairn.core.errors import InputError
from cairn.training.storage import write_atomically

URL = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
TIMEOUT_SECONDS = 60
MAX_BYTES = 50_000_000
SIDE = 28
IMAGE_HEADER_BYTES, LABEL_HEADER_BYTES = 16, 8
HASHES = {
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
"""SHA-256 of the unpacked files, since distributions pack them anew."""


class LabeledImages(NamedTuple):
    images: np.ndarray
    """[images, SIDE, SIDE, 1] bytes."""
    labels: np.ndarray


def download_dataset(directory: Path) -> None:
    """Fetch the files that `directory` lacks."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in HASHES:
        if (path := directory / f"{name}.gz").exists():
            continue
        try:
            with urllib.request.urlopen(f"{URL}/{path.name}", timeout=TIMEOUT_SECONDS) as response:
                content = response.read(MAX_BYTES)
        except OSError as error:
            raise InputError(
                f"Cannot download {path.name} from {URL}: {error}. "
                "Give a directory that holds Fashion-MNIST with --data."
            ) from None
        with write_atomically(path) as file:
            file.write(content)


def read_datasets(directory: Path) -> tuple[LabeledImages, LabeledImages]:
    """The training set and the test set."""
    files = [_read_file(directory, name) for name in HASHES]
    training, test = (
        LabeledImages(
            images[IMAGE_HEADER_BYTES:].reshape(-1, SIDE, SIDE, 1), labels[LABEL_HEADER_BYTES:]
        )
        for images, labels in (files[:2], files[2:])
    )
    return training, test


def _read_file(directory: Path, name: str) -> np.ndarray:
    is_uncompressed = (directory / name).is_file()
    path = directory / (name if is_uncompressed else f"{name}.gz")
    try:
        with path.open("rb") if is_uncompressed else gzip.open(path) as file:
            content = file.read(MAX_BYTES)
    except FileNotFoundError:
        raise InputError(
            f"{directory} has no {path.name}. Give Fashion-MNIST's directory."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Delete it, and get it again.") from None
    if hashlib.sha256(content).hexdigest() != HASHES[name]:
        raise InputError(f"{path} is not Fashion-MNIST's file. Delete it, and get it again.")
    return np.frombuffer(content, np.uint8)
