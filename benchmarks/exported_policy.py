"""Exports each run's policy, and compares its success in onnxruntime with that of `evaluate`."""

import json
import time
from functools import reduce
from operator import getitem
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
import onnxruntime
import tyro
from gymnasium.envs.toy_text import TaxiEnv
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

import cairn
from cairn.envs.registry import make_env_factory
from cairn.envs.runner import EnvRunner
from cairn.training.run_directory import RunDirectory


class DictTaxiEnv(gym.Env):
    """Taxi with a dict observation that holds its action mask, and only the delivery's reward."""

    observation_space = Dict(
        taxi=MultiDiscrete([5, 5]),
        passenger=Discrete(5),
        destination=Discrete(4),
        action_mask=MultiBinary(6),
    )
    action_space = Discrete(6)

    def __init__(self) -> None:
        self._taxi = TaxiEnv()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._to_observation(*self._taxi.reset(seed=seed)), {}

    def step(self, action):
        assert self._mask[action], f"action {action} is masked"
        state, _, terminated, _, info = self._taxi.step(action)
        return self._to_observation(state, info), float(terminated), terminated, False, {}

    def _to_observation(self, state: int, info: dict) -> dict:
        row, column, passenger, destination = self._taxi.decode(state)
        self._mask = info["action_mask"]
        parts = {"passenger": passenger, "destination": destination, "action_mask": self._mask}
        return parts | {"taxi": np.array([row, column])}


gym.register("DictTaxi-v0", DictTaxiEnv, max_episode_steps=100)


def evaluate_file(path: Path, run: cairn.Run, episode_count: int) -> dict:
    """Only onnxruntime acts. Cairn builds the environment, and judges success."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    key_paths = json.loads(session.get_modelmeta().custom_metadata_map["observation_inputs"])
    dtypes = {
        value.name: value.type.removeprefix("tensor(")[:-1].replace("float", "float32")
        for value in session.get_inputs()
    }
    config, rule = run.config, RunDirectory(run.path).load().history.success_rule
    runner = EnvRunner(make_env_factory(config.env, config.env_args), config.success, False)
    runner.build(seed=0)
    successes, lengths, seconds = [], [], 0.0
    for seed in range(episode_count):
        step, length, is_flagged = runner.reset(seed), 0, False
        state = np.zeros(session.get_inputs()[-1].shape[1])
        while not (step.terminated or step.truncated):
            values = {"state_in": state, "action_mask": step.action_mask}
            values |= {n: reduce(getitem, keys, step.observation) for n, keys in key_paths.items()}
            feed = {name: np.array([values[name]], dtype) for name, dtype in dtypes.items()}
            start = time.thread_time()
            [action], [state] = session.run(None, feed)
            seconds += time.thread_time() - start
            step, length = runner.step(action), length + 1
            is_flagged |= bool(step.success_flag and step.success_flag[1])
        final_reward = float(np.float32(step.reward)) if step.terminated else None
        successes.append(rule.is_success(length, final_reward, is_flagged))
        lengths.append(length)
    runner.close()
    return {
        "success": np.mean(successes),
        "mean_steps": np.mean(lengths),
        "step_cpu_ms": round(1000 * seconds / sum(lengths), 2),
    }


def main(run_directories: list[Path], /, episodes: int = 200) -> None:
    for run in map(cairn.load, run_directories):
        with TemporaryDirectory() as directory:
            start = time.process_time()
            path = run.export_policy(Path(directory, "policy.onnx"))
            result = {
                "run": str(run.path),
                "export_cpu_seconds": round(time.process_time() - start, 1),
                "megabytes": round(path.stat().st_size / 1e6, 1),
                "onnx": evaluate_file(path, run, episodes),
                "evaluate": run.evaluate(episodes),
            }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
