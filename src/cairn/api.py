"""The Python API: start a run, or reopen one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cairn.core.defaults import EVALUATE_EPISODES, NAVIGATE_EPISODES
from cairn.core.errors import InputError
from cairn.core.objects import BoundObjects, bind_objects, get_run_objects
from cairn.envs.instances import EnvLike
from cairn.envs.registry import EnvSource, remove_module
from cairn.navigation import navigate_run
from cairn.policies.base import Policy
from cairn.report.notebook import format_run_html
from cairn.training.arguments import (
    FunctionSource,
    MethodSource,
    match_stored_objects,
    read_arguments,
    read_stored_env,
    require_integers,
    to_path,
)
from cairn.training.config import ConfigSource, RunConfig, resolve
from cairn.training.evaluation import evaluate_run, load_run_policy
from cairn.training.exports import summarize
from cairn.training.goal_observations import GoalSource
from cairn.training.lifecycle import resume_run, start_run
from cairn.training.run_directory import RunDirectory, find_unused_directory
from cairn.training.user_callbacks import CallbackSource, Watch


class Run:
    """A run directory. Everything is read from disk when asked for."""

    def __init__(
        self, path: str | Path, env: EnvSource | None = None, objects: BoundObjects | None = None
    ) -> None:
        self.path = to_path("path", path)
        self._run_directory = RunDirectory(self.path)
        self._env = env
        self._objects = {**get_run_objects(self.path), **(objects or {})}

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return format_run_html(self.path, self.config, self._run_directory.load().history)

    @property
    def config(self) -> RunConfig:
        return self._run_directory.read_config()

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        return summarize(self._run_directory.load().history)

    @property
    def metrics(self) -> list[dict[str, float]]:
        """The rows of `metrics.jsonl`, up to the last checkpoint."""
        return self._run_directory.load().history.metrics

    def resume(
        self,
        steps: int | None = None,
        *,
        eval_every: int | None = None,
        eval_episodes: int | None = None,
        callbacks: CallbackSource = None,
        watch: Watch | None = None,
    ) -> Run:
        """Continue to a total of `steps`, by default the budget that the run was given.

        The other arguments are those of `explore`. The run keeps `eval_every` and `eval_episodes`.
        """
        choices = {"steps": steps, "eval_every": eval_every, "eval_episodes": eval_episodes}
        with bind_objects(self._objects):
            resume_run(self._run_directory, self._env, watch, callbacks, **choices)
        self.report()
        return self

    def evaluate(
        self,
        episodes: int = EVALUATE_EPISODES,
        *,
        seed: int = 0,
        env_args: Mapping[str, Any] | None = None,
        reset_options: Mapping[str, Any] | None = None,
        deterministic: bool = False,
    ) -> dict[str, Any]:
        """Evaluate the best policy so far. `success_criterion` names what counts as a success."""
        require_integers(episodes=episodes)
        with bind_objects(self._objects):
            return evaluate_run(
                self._run_directory,
                self._env,
                episodes,
                seed,
                deterministic,
                env_args=env_args,
                reset_options=reset_options,
            )

    def load_policy(self, *, seed: int = 0, device: str = "cpu") -> Policy:
        """The policy that `evaluate` runs. `seed` is for its sampling."""
        with bind_objects(self._objects):
            return load_run_policy(self._run_directory, self._env, seed, device)

    def navigate(
        self,
        goal: GoalSource,
        *,
        episodes: int = NAVIGATE_EPISODES,
        seed: int = 0,
        env_args: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Reach the location of an image or an observation, or a file of one, within `episodes`."""
        [result] = self.navigate_each([goal], episodes=episodes, seed=seed, env_args=env_args)
        return result

    def navigate_each(
        self,
        goals: Sequence[GoalSource],
        *,
        episodes: int = NAVIGATE_EPISODES,
        seed: int = 0,
        env_args: Mapping[str, Any] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """`navigate` to each goal from the start, reading the run only once."""
        require_integers(episodes=episodes, seed=seed)
        results = navigate_run(self._run_directory, self._env, goals, episodes, seed, env_args)
        while True:
            with bind_objects(self._objects):  # not across a yield, where the caller's code runs
                result = next(results, None)
            if result is None:
                return
            yield result

    def export_policy(self, path: str | Path, *, deterministic: bool = False) -> Path:
        """Write the policy that `evaluate` runs as a new ONNX file, and return its path."""
        from cairn.export.policy import export_policy

        with bind_objects(self._objects):
            return export_policy(
                self._run_directory, self._env, to_path("path", path), deterministic
            )

    def export_dataset(self, dataset_id: str, *, successful_only: bool = False) -> Path:
        """Write stored episodes as a new Minari dataset, and return its directory."""
        from cairn.export.dataset import export_dataset

        if not isinstance(dataset_id, str):
            raise InputError(
                f"dataset_id={dataset_id!r} is not a string. Give one such as 'cave-v0'."
            )
        with bind_objects(self._objects):
            return export_dataset(self._run_directory, self._env, dataset_id, successful_only)

    def report(self) -> Path:
        """Write `report.html` from the last checkpoint, and return its path."""
        from cairn.report.page import write_report  # Matplotlib would slow every command's start

        write_report(
            self.config, self._run_directory.load().history, self._run_directory.report_path
        )
        return self._run_directory.report_path


def explore(
    env: EnvLike,
    method: MethodSource | None = None,
    steps: int | None = None,
    *,
    seed: int | None = None,
    out: str | Path | None = None,
    env_args: Mapping[str, Any] | None = None,
    reset_options: Mapping[str, Any] | None = None,
    config: ConfigSource = None,
    device: str | None = None,
    position: FunctionSource | None = None,
    distraction: str | None = None,
    demos: Sequence[str | Path] = (),
    success: FunctionSource | None = None,
    until_reward: bool = False,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    callbacks: CallbackSource = None,
    watch: Watch | None = None,
) -> Run:
    """Explore an environment, write a run directory with its report, and return the run.

    Args:
        env: A built-in name, a .wad, .cfg or .txt file, a Gymnasium id, an environment's
            class or instance, a Gymnasium vector environment, or a function that returns a new
            environment on every call.
        method: A name from `cairn list`, "cairn" by default. Or a bonus: its class,
            (class, "dqn"), or "module:Class".
        steps: Environment steps, summed over all instances; 500,000 by default.
        seed: Seeds the agent and the environments; 0 by default.
        out: A new or empty directory; by default a fresh one under `runs/`.
        env_args: Keyword arguments for the environment.
        reset_options: The `options` of every call of the environment's `reset`.
        config: A TOML file of settings, or the same as a mapping. The other arguments win.
        device: "auto" (the default), "cpu" or "cuda".
        position: A function, or "module:function", that reads the agent's position from the
            unwrapped environment, for coverage plots.
        distraction: Noise over the images, such as "tv,action=6" or "boxes,chance=0.1".
        demos: Demonstrations, as .npz files, that the map starts from. See `Recorder`.
        success: A function, or "module:function", that says after each step whether the task has
            been achieved.
        until_reward: Stop at the first success or, where that is undefined, a sparse reward.
        eval_every: Steps between evaluations, which add `eval_` keys to the metrics.
        eval_episodes: Episodes of each; 20 by default. Their steps are not part of `steps`.
        callbacks: Functions that receive each row of metrics. Returning True stops the run.
        watch: A function that receives the status with each row of metrics, or the command's
            display, `cairn.cli.progress.show_progress`.

    Raises:
        InputError: With the cause and its remedy, for any bad input.
    """
    if isinstance(demos, str) or not isinstance(demos, Iterable):
        raise InputError(f"demos={demos!r} is not a list. Give a list of .npz files.")
    arguments = read_arguments(
        env,
        config,
        env_args,
        method,
        position,
        success,
        steps=steps,
        reset_options=reset_options,
        seed=seed,
        device=device,
        distraction=distraction,
        demos=[str(to_path("demos", demo).resolve()) for demo in demos] or None,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
    )
    with bind_objects(arguments.objects):
        settings = resolve(arguments.base, **arguments.choices)
        short_name = {"env": remove_module(settings.env)}
        path = to_path("out", out or find_unused_directory(settings.model_copy(update=short_name)))
        start_run(RunDirectory(path), settings, watch, until_reward, callbacks)
    run = Run(path)
    run.report()
    return run


def load(
    path: str | Path,
    env: EnvLike | None = None,
    *,
    method: MethodSource | None = None,
    position: FunctionSource | None = None,
    success: FunctionSource | None = None,
) -> Run:
    """Reopen a run. In another process, pass again the objects that cannot be imported by name."""
    stored = Run(path).config
    source = None if env is None else read_stored_env(stored, env)
    return Run(path, source, match_stored_objects(stored, method, position, success))
