"""Tests whether a bonus distinguishes rare inputs from noisy ones, after Kim et al. (2019).

Each bonus trains on Fashion-MNIST with one class subsampled and a fraction of the images corrupted.
That class's novelty should fall with its retention, and not depend on the corruption.
"""

import logging
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cairn.bonuses.base import Bonus
from cairn.bonuses.bottleneck import Bottleneck
from cairn.bonuses.count import CountBonus
from cairn.bonuses.rnd import RND
from cairn.core.devices import seed_torch
from cairn.core.errors import InputError
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition
from cairn.envs import noise
from cairn.experiments.compare import claim_directory
from cairn.experiments.fashion_data import SIDE, LabeledImages, download_dataset, read_datasets
from cairn.experiments.trials import MAX_SEEDS
from cairn.report.comparison import Finding
from cairn.report.heat import write_heat_maps
from cairn.training.storage import read_data, write_data

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)  # of both axes
DISTRACTIONS = ("boxes", "objects", "pixels")
TARGET_CLASS = 1  # trousers
IMAGES_PER_CLASS = 400
EPOCHS = 5
BOX_TILES = 4  # per side
MAX_CORRELATION = -0.5  # correlation with retention

logger = logging.getLogger("cairn")


class LabelBottleneck(Bottleneck):
    """Predicts the class index itself. Labels have no units to normalize away."""

    def normalize_rewards(self, rewards: np.ndarray) -> np.ndarray:
        return rewards


class NoKLBottleneck(LabelBottleneck):
    """With no KL in its loss, the KL means nothing, so its bonus is the error in the label."""

    def compute_intrinsic_reward(self, transition: Transition) -> torch.Tensor:
        prediction = self.head(self.encode_posterior(transition.next_observation)[0])[:, 0]
        return (prediction - self.to_tensor(transition.reward)).square()


METHODS: dict[str, tuple[type[Bonus], dict[str, Any]]] = {
    "bottleneck": (LabelBottleneck, {}),
    "bottleneck without KL": (NoKLBottleneck, {"beta": 0}),
    "rnd": (RND, {}),
    "simhash": (CountBonus, {"bits": 16}),
}


def corrupt_images(
    images: np.ndarray, kind: str, probability: float, objects: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    corruptions: dict[str, Callable[[np.ndarray], None]] = {
        "boxes": lambda image: noise.add_boxes(image, rng, BOX_TILES),
        "objects": lambda image: noise.paste_sprite(image, rng.choice(objects) / 255, rng),
        "pixels": lambda image: noise.add_pixel_noise(image, rng),
    }
    float_images = images / np.float32(255)
    for index in np.flatnonzero(rng.random(len(images)) < probability):
        corruptions[kind](float_images[index])
    return np.rint(255 * float_images).astype(np.uint8)


def compute_novelties(
    data: tuple[LabeledImages, LabeledImages],
    kind: str,
    retention: float,
    probability: float,
    seed: int,
) -> list[float]:
    """The mean novelty of the target class's test images, for each of METHODS."""
    (images, labels), test = data
    rng, spaces = np.random.default_rng(seed), Spaces(1, (SIDE, SIDE, 1), 1)
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    fractions = [retention if index == TARGET_CLASS else 1 for index in range(len(classes))]
    kept_indices = np.concatenate(
        [c[: round(s * IMAGES_PER_CLASS)] for c, s in zip(classes, fractions, strict=True)]
    )
    is_other_class: np.ndarray = labels[kept_indices] != TARGET_CLASS
    objects = images[kept_indices[is_other_class]]

    def to_transitions(batch: np.ndarray, classes: np.ndarray) -> Transition:
        """One-step episodes whose reward is the label, which becomes the return to predict."""
        observations, rows = spaces.blank(len(batch)), np.arange(len(batch))
        observations["frame"], true_mask = (
            corrupt_images(batch, kind, probability, objects, rng),
            rows >= 0,
        )
        return Transition(
            rows,
            rows,
            true_mask,
            observations,
            0 * rows,
            classes.astype(np.float32),
            observations,
            true_mask,
            ~true_mask,
        )

    training_data = to_transitions(images[kept_indices], labels[kept_indices])
    test_data = to_transitions(*(column[test.labels == TARGET_CLASS] for column in test))
    results = []
    for bonus_type, settings in METHODS.values():
        rng = np.random.default_rng(seed)  # each cell starts from the same networks
        with seed_torch(rng):
            bonus = bonus_type(
                spaces, bonus_type.get_settings_type()(**settings), rng, torch.device("cpu")
            )
        if isinstance(bonus, CountBonus):
            bonus.reward(training_data)
            results.append(float(bonus.preview_reward(test_data.next_observation).mean()))
            continue
        for _ in range(EPOCHS):
            bonus.update(training_data)
        results.append(float(bonus.reward(test_data).mean()))
    return results


def compute_dependence(novelty: np.ndarray) -> dict[str, float]:
    """How a [retention, distraction] map depends on each axis.

    A `_share` is the fraction of the map's variance that lies between that axis's means.
    """
    total = novelty.var() or np.inf
    retention = np.broadcast_to(np.arange(len(novelty))[:, None], novelty.shape)
    slope = np.mean((retention - retention.mean()) * novelty) / retention.std()
    return {
        "retention_share": float(novelty.mean(1).var() / total),
        "distraction_share": float(novelty.mean(0).var() / total),
        "retention_correlation": float(slope / total**0.5),
    }


def evaluate_claims(maps: np.ndarray) -> list[Finding]:
    """`maps` is [seeds, distractions, retention, probability, methods]."""
    findings = []
    for index, kind in enumerate(DISTRACTIONS):
        bottleneck_stats, rnd_stats = (
            [
                compute_dependence(novelty_map)
                for novelty_map in maps[:, index, ..., list(METHODS).index(name)]
            ]
            for name in ("bottleneck", "rnd")
        )
        correlations = np.array([stats["retention_correlation"] for stats in bottleneck_stats])
        bottleneck_fractions, rnd_fractions = (
            np.array([stats["distraction_share"] for stats in seeds])
            for seeds in (bottleneck_stats, rnd_stats)
        )
        findings += [
            Finding(
                f"Under {kind}, the bottleneck's novelty follows retention.",
                f"Their correlation is {MAX_CORRELATION} or less.",
                int((correlations <= MAX_CORRELATION).sum()),
                len(maps),
                f"correlation {_format_values(correlations)}",
            ),
            Finding(
                f"Under {kind}, it depends on distraction less than RND's.",
                "A smaller share of its variance lies along that axis.",
                int((bottleneck_fractions < rnd_fractions).sum()),
                len(maps),
                f"bottleneck {_format_values(bottleneck_fractions)}; "
                f"rnd {_format_values(rnd_fractions)}",
            ),
        ]
    return findings


def run_fashion(out: Path, seeds: int, data: Path | None) -> list[Finding]:
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"Ask for 1 to {MAX_SEEDS} seeds.")
    with claim_directory(out):
        if data is None:
            download_dataset(data := out / "data")
        datasets, results = read_datasets(data), []
        for seed, kind in product(range(seeds), DISTRACTIONS):
            if not (path := out / f"{kind}-{seed}.pt").exists():
                grid = [
                    [compute_novelties(datasets, kind, r, p, seed) for p in LEVELS] for r in LEVELS
                ]
                write_data(path, {"novelty": np.array(grid)})
                logger.info(f"Finished {kind} with seed {seed}.")
            results.append(read_data(path)["novelty"])
        maps = np.reshape(results, (seeds, len(DISTRACTIONS), len(LEVELS), len(LEVELS), -1))
        ideal = np.broadcast_to(1 - np.array(LEVELS)[:, None], (len(LEVELS),) * 2)
        panels = {
            kind: {"ideal": ideal} | dict(zip(METHODS, np.moveaxis(mean, -1, 0), strict=True))
            for kind, mean in zip(DISTRACTIONS, maps.mean(0), strict=True)
        }
        findings = evaluate_claims(maps)
        write_heat_maps(out, panels, LEVELS, compute_dependence, findings)
    return findings


def _format_values(values: np.ndarray) -> str:
    return ", ".join(f"{value:.2f}" for value in values)
