"""Training and evaluation on a GPU. Skipped when CUDA is unavailable."""

import pytest
import torch
from grid_envs import SMALL_CONFIG, TINY_CONFIG, GridCorridorEnv
from test_bonuses import CORRIDOR, make_tiny_config

import cairn
from cairn.bonuses.registry import BONUSES
from cairn.networks.cover import find_nearest
from cairn.training.run_directory import RunDirectory

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.usefixtures("no_reports"),
]
CONFIGS = {
    "cairn": TINY_CONFIG,
    "cairn with ppo": TINY_CONFIG | {"agent": TINY_CONFIG["agent"] | {"locomotion": "ppo"}},
    "rnd+dqn": make_tiny_config("rnd", "dqn"),
    **{bonus: make_tiny_config(bonus, "ppo") for bonus in BONUSES},
}


def measure_peak_gpu_bytes(function):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function()
    return torch.cuda.max_memory_allocated() - before


@pytest.mark.parametrize("name", CONFIGS)
def test_run_resumes_across_devices(name):
    options = {"config": CONFIGS[name], "env_args": CORRIDOR | {"observation": "dict"}}
    run = cairn.explore("corridor", name.split()[0], 600, device="cuda", **options)
    for device, steps in [("cpu", 1200), ("cuda", 1800)]:
        RunDirectory(run.path).write_config(run.config.model_copy(update={"device": device}))
        peak_bytes = measure_peak_gpu_bytes(lambda steps=steps: run.resume(steps))
        assert (peak_bytes > 0) == (device == "cuda")
    assert run.summary["restored_at"] == [600, 1200]
    assert run.evaluate(2)["episodes"] == 2


def test_policy_trained_on_gpu_evaluates_and_navigates():
    run = cairn.explore(GridCorridorEnv, steps=28_000, config=SMALL_CONFIG, device="cuda")
    assert run.evaluate(20)["success"] >= 0.9
    assert run.navigate(GridCorridorEnv().images[12])["reached"]


@pytest.mark.parametrize("name", ["cairn", "rnd", "rnd+dqn"])
def test_policy_loaded_on_gpu_predicts(name):
    run = cairn.explore(GridCorridorEnv, name, 600, config=CONFIGS[name], device="cpu")
    policy, env = run.load_policy(device="cuda"), GridCorridorEnv()
    assert {parameter.device.type for parameter in policy.parameters()} == {"cuda"}
    for deterministic in (False, True):
        (observation, _), state = env.reset(seed=0), None
        for _ in range(3):
            action, state = policy.predict(observation, state, deterministic=deterministic)
            assert env.action_space.contains(action)
            observation, *_ = env.step(action)
    actions, _ = policy.predict(env.images[:5])
    assert actions.shape == (5,)


def test_find_nearest_runs_on_gpu():
    centers = torch.nn.functional.normalize(torch.randn(300, 96, device="cuda"))
    indices, similarity = find_nearest(centers.flip(0), centers)
    assert indices.tolist() == list(reversed(range(300)))
    assert similarity == pytest.approx(1, abs=1e-3)
