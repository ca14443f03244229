"""Image distractions, Treasure Hunt and the two distraction experiments."""

import csv
import gzip
import hashlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from grid_envs import GridCorridorEnv

import cairn
from cairn.cli.main import main
from cairn.envs.treasure import TreasureHunt
from cairn.experiments import fashion, fashion_data
from cairn.training.run_directory import RunDirectory

KINDS = ("boxes", "pixels", "objects", "tv")


class ConstantEnv(gym.Env):
    """Always returns the same buffer, filled with the midpoint of its bounds."""

    action_space = gym.spaces.Discrete(3, start=1)

    def __init__(self, shape=(24, 32, 3), low=0, high=254, dtype=np.uint8):
        self.observation_space = gym.spaces.Dict(
            image=gym.spaces.Box(low, high, shape, dtype), speed=gym.spaces.Box(0, 1, (2,))
        )
        self.observation = {
            "image": np.full(shape, (low + high) / 2, dtype),
            "speed": np.ones(2, "f"),
        }

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0, False, False, {}


def collect_frames(distraction, actions, seed=0, **arguments):
    env = cairn.distract(ConstantEnv(**arguments), distraction)
    observations = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
    assert all(
        env.observation_space.contains(observation) and observation["speed"].all()
        for observation in observations
    )
    assert np.ptp(env.unwrapped.observation["image"]) == 0
    return np.array([observation["image"] for observation in observations])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "space_options",
    [{}, {"shape": (24, 32)}, {"shape": (3, 24, 32), "low": -1, "high": 1, "dtype": np.float32}],
)
def test_distraction_changes_every_frame_and_is_seeded(kind, space_options):
    observations = collect_frames(kind, [1] * 5, **space_options)
    assert len(np.unique(observations, axis=0)) == 6
    assert (collect_frames(f" {kind.upper()} ,", [1] * 5, **space_options) == observations).all()
    assert (collect_frames(kind, [1] * 5, seed=1, **space_options) != observations).any()


def test_action_triggers_distraction_and_tv_persists_between_triggers():
    actions = [1, 3, 2, 2, 3]
    is_distracted = [bool(np.ptp(frame)) for frame in collect_frames("boxes,action=2", actions)]
    assert is_distracted == [False, False, True, False, False, True]
    tv = collect_frames("tv, action = 2", actions)
    assert (tv[1:] != tv[:-1]).any(axis=(1, 2, 3)).tolist() == is_distracted[1:]
    assert np.ptp(tv[0, 12:, 16:]) > 0 == np.ptp(tv[:, :12]) == np.ptp(tv[:, :, :16])


def test_distraction_probability_is_per_step():
    is_distracted = np.ptp(collect_frames("pixels,chance=0.1", [1] * 999), axis=(1, 2, 3)) > 0
    assert is_distracted.mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--distraction snow", "'boxes', 'pixels', 'objects' or 'tv'"),
        ("--distraction tv,chanse=1", "Unknown setting 'chanse'"),
        ("--distraction tv,chance=2", "'chance' cannot be"),
        ("--distraction tv,action=4", "from 0 to 3"),
        ("--distraction tv --env-arg observation=vector", "no image"),
    ],
)
def test_invalid_distraction_is_rejected(flags, expected_message, capsys):
    assert main(f"explore corridor {flags}".split()) == 2
    assert expected_message in capsys.readouterr().err


def test_distraction_preserves_trajectories_and_exact_resume(no_reports):
    def load_paths(run):
        return [e.path.tolist() for e in RunDirectory(run.path).load().history.episodes]

    baseline = cairn.explore("corridor", "random", 4000)
    noisy = cairn.explore("corridor", "random", 2000, distraction="tv,chance=0.5").resume(4000)
    assert load_paths(noisy) == load_paths(baseline)
    assert noisy.summary["restored_at"]
    assert not hasattr(cairn.distract(GridCorridorEnv(), "tv"), "save_state")


def test_treasure_is_visible_within_radius_and_respawns_outside_it():
    env, total_reward = TreasureHunt(condition="none"), 0
    env.reset(seed=0)
    for _ in range(200):
        recent_positions, treasure, _ = env.save_state()
        right, down = treasure - recent_positions[-1]
        frame, reward, *_ = env.step(1 + (right < 0) if abs(right) > abs(down) else 3 + (down < 0))
        recent_positions, treasure, _ = env.save_state()
        assert (153 in frame) == (np.linalg.norm(recent_positions[-1] - treasure) <= 10)
        assert not (reward and 153 in frame)
        total_reward += reward
    assert total_reward >= 10


@pytest.mark.parametrize(
    ("condition", "first_noisy_step"), [("movement", 20), ("location", 15), ("none", 99)]
)
def test_treasure_noise_follows_condition(condition, first_noisy_step):
    env = TreasureHunt(condition=condition)
    env.reset(seed=0)
    actions = [2] * 9 + [4] * 9 + [0] * 5  # move into a corner, then take no-op actions
    noisy = [len(np.unique(env.step(action)[0])) > 3 for action in actions]
    assert noisy == [step >= first_noisy_step for step in range(len(actions))]


def test_treasure_experiment_reports_bottleneck_kl(monkeypatch, no_reports):
    monkeypatch.setattr("cairn.experiments.treasure.EPISODES", 1)
    arguments = {"episode_steps": 20, "condition": "location"}
    page, findings = cairn.experiment("treasure-hunt", seeds=1, steps=2048, env_args=arguments)
    assert len(findings) == 5
    assert "What the bottleneck finds novel" in page.read_text()
    probed = cairn.load(page.parent / "bottleneck-0")
    config = probed.config.model_dump() | {"method": "bottleneck"}
    baseline_metrics = cairn.explore("treasure-hunt", config=config).metrics[-1] | {"seconds": 0}
    assert baseline_metrics.items() < (probed.metrics[-1] | {"seconds": 0}).items()


def test_dependence_matches_analytic_values():
    retention, distraction = np.mgrid[:5, :5].astype(float)
    assert list(fashion.compute_dependence(-retention).values()) == pytest.approx([1, 0, -1])
    both = fashion.compute_dependence(retention + 2 * distraction)
    assert list(both.values()) == pytest.approx([0.2, 0.8, 0.2**0.5])
    assert not any(fashion.compute_dependence(0 * retention).values())


@pytest.fixture
def mirror_directory(monkeypatch):
    """A local download source with three synthetic classes in the IDX format."""
    rng, labels = np.random.default_rng(0), np.arange(60, dtype=np.uint8) % 3
    images = rng.integers(256, size=(3, 28, 28), dtype=np.uint8)[labels]
    directory = Path("mirror_directory").resolve()
    directory.mkdir()
    for name in fashion_data.HASHES:
        content = bytes(16) + images.tobytes() if "images" in name else bytes(8) + labels.tobytes()
        (directory / f"{name}.gz").write_bytes(gzip.compress(content))
        monkeypatch.setitem(fashion_data.HASHES, name, hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(fashion_data, "URL", directory.as_uri())
    for name, value in {"LEVELS": (0.1, 0.9), "IMAGES_PER_CLASS": 20, "EPOCHS": 1}.items():
        monkeypatch.setattr(fashion, name, value)
    return directory


def test_fashion_experiment_downloads_data_and_reuses_results(mirror_directory, monkeypatch):
    page, findings = cairn.experiment("fashion-mnist", seeds=1)
    rows = list(csv.DictReader((page.parent / "results.csv").read_text().splitlines()))
    assert (len(findings), len(rows)) == (6, 15)
    # With one image per class, SimHash novelty depends on the count only.
    assert all(float(r["retention_correlation"]) < -0.3 for r in rows if r["method"] == "simhash")
    monkeypatch.setattr(fashion, "compute_novelties", None)
    assert cairn.experiment("fashion-mnist", seeds=1, data=mirror_directory)[1] == findings


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (None, "has no"),
        (gzip.compress(b"other", mtime=0), "is not Fashion"),
        (b"\x1f\x8b", "Cannot read"),
    ],
)
def test_missing_wrong_or_truncated_dataset_is_rejected(
    mirror_directory, content, expected_message
):
    path = mirror_directory / "t10k-labels-idx1-ubyte.gz"
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(cairn.InputError, match=expected_message):
        cairn.experiment("fashion-mnist", data=mirror_directory)
    with pytest.raises(cairn.InputError, match="t10k-labels"):
        cairn.experiment("fashion-mnist")
