"""Writes a run's policy as one ONNX file, from raw observations to the environment's actions."""

import json
import logging
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cairn.core.arrays import Array
from cairn.core.errors import InputError
from cairn.envs.registry import EnvSource, is_doom_file
from cairn.export.policy_graph import MASK_INPUT, InputSpec, PolicyGraph, find_mask_paths
from cairn.export.policy_hashes import HashTable
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE
from cairn.policies.base import Policy
from cairn.policies.goal_conditioned import RecurrentGoalPolicy
from cairn.training.config import amend
from cairn.training.evaluation import load_run_policy
from cairn.training.run_directory import RunDirectory
from cairn.training.storage import explain_write_errors

logger = logging.getLogger(__name__)


def export_policy(
    run_directory: RunDirectory, env: EnvSource | None, path: Path, deterministic: bool = False
) -> Path:
    """Write the policy that `evaluate` runs to the new file `path`, and return that."""
    config = run_directory.read_config()
    _require_new_file(path)
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise InputError(
            "Exporting a policy needs onnx and onnxscript. "
            "Install the extra: pip install 'cairn-rl[export]'."
        )
    from cairn.export.policy_onnx import serialize_graph

    graph = make_policy_graph(run_directory, env, deterministic)
    metadata = {
        "env": Path(config.env).name if is_doom_file(config.env) else config.env,
        "method": config.method,
        "deterministic": json.dumps(deterministic),
        "observation_space": str(graph.policy.observation_space),
        "action_space": str(graph.policy.action_space),
    }
    _write_new_file(path, serialize_graph(graph, metadata))
    return path


def make_policy_graph(
    run_directory: RunDirectory, env: EnvSource | None, deterministic: bool
) -> PolicyGraph:
    policy = load_run_policy(run_directory, env, seed=0, device="cpu")
    if isinstance(policy, RecurrentGoalPolicy):
        _install_hash_table(policy, run_directory)
    mask_spec = None if find_mask_paths(policy) else _probe_mask(policy, run_directory, env)
    return PolicyGraph(policy, mask_spec, deterministic)


def _install_hash_table(policy: RecurrentGoalPolicy, run_directory: RunDirectory) -> None:
    keys: list[Array] = [
        model.keys[:, FRAME_EMBEDDING_SIZE:] for model in policy.get_tabular_models()
    ]
    if keys := keys + ([policy.action_table.hash_vectors] if policy.action_table else []):
        shards = run_directory.load_without_lock().agent.shards.values()
        batches = (shard["observations"] for shard in shards if "observations" in shard)
        policy.compute_hash_vectors = HashTable(policy.spaces, np.concatenate(keys), batches)


def _probe_mask(
    policy: Policy, run_directory: RunDirectory, env: EnvSource | None
) -> InputSpec | None:
    """The format of the environment's action mask, which a run does not record; None for none."""
    config = amend(run_directory.read_config(), copies=1, success="", position="")
    encoding = replace(run_directory.load().history.encoding, value_ranges={})
    try:
        envs = config.open_envs(env, encoding)
    except InputError:
        logger.warning(
            f"The environment cannot be built here, so the file has the input `{MASK_INPUT}` in "
            "case it needs one. Where it has no mask, feed ones."
        )
        return InputSpec(policy.codec.action_codec.mask_sizes[:1], np.dtype(bool))
    with envs:
        envs.reset(np.random.SeedSequence(0))
    mask = envs.action_codec.last_mask
    return None if mask is None else InputSpec(mask.shape, mask.dtype)


def _require_new_file(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Delete it, or choose another file name.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: {path.parent} is not a directory. Create it.")


def _write_new_file(path: Path, content: bytes) -> None:
    """`path` appears complete or not at all, and only if no other process has created it."""
    with explain_write_errors(path), TemporaryDirectory(prefix=".", dir=path.parent) as directory:
        temporary_path = Path(directory, "policy.onnx")
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _require_new_file(path)
        path.touch(exist_ok=False)  # a hard link would be atomic, but some file systems have none
        temporary_path.replace(path)
