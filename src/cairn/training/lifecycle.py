"""Starts or resumes the run in a directory."""

from contextlib import nullcontext
from typing import Any

from cairn.algorithms.base import RestoresSimulator
from cairn.core.errors import RUN_FAILURES, InputError
from cairn.core.objects import bound_objects, set_run_objects
from cairn.core.resources import limit_torch_threads
from cairn.envs.registry import EnvSource
from cairn.training.callbacks import CheckpointCallback, MetricsCallback, StopOnSuccessCallback
from cairn.training.config import RunConfig, amend
from cairn.training.consistency import require_same_file, require_same_floor, require_same_spaces
from cairn.training.recorders import make_recorders
from cairn.training.run_directory import RunDirectory
from cairn.training.trainer import Callback, Trainer
from cairn.training.user_callbacks import CallbackSource, UserCallbacks, Watch
from cairn.training.video_callback import record_trajectory


def start_run(
    run_directory: RunDirectory,
    config: RunConfig,
    watch: Watch | None = None,
    until_reward: bool = False,
    callbacks: CallbackSource = None,
) -> None:
    user_callbacks = UserCallbacks(callbacks, watch)
    run_directory.require_unused()
    # The directory appears only once the environments and the agent have been built.
    with config.open_envs() as envs:
        trainer = Trainer(config, envs)
        with run_directory.lock():
            run_directory.require_no_run()  # one may have started there in the meantime
            run_directory.delete_other_shards([])  # left by an interrupted first save
            set_run_objects(run_directory.path, bound_objects.get({}))
            _train(run_directory, trainer, user_callbacks, until_reward)


def resume_run(
    run_directory: RunDirectory,
    env: EnvSource | None,
    watch: Watch | None,
    callbacks: CallbackSource = None,
    **choices: Any,
) -> None:
    user_callbacks = UserCallbacks(callbacks, watch)
    config = amend(run_directory.read_config(), **choices)
    with run_directory.lock():
        history = run_directory.load().history
        if config.steps <= history.steps:
            raise InputError(
                f"{run_directory.path} has already taken {history.steps} steps. "
                "Give a larger total with --steps."
            )
        require_same_file(config, history)
        with config.open_envs(env, history.encoding) as envs:
            require_same_spaces(history, envs)
            require_same_floor(config, history, envs)
            # Only now, or forked workers would keep a copy of the shards.
            checkpoint = run_directory.load(with_shards=True)
            run_directory.delete_other_shards(
                checkpoint.agent.shards
            )  # left by an interrupted save
            trainer = Trainer(config, envs, checkpoint)
            del checkpoint, history  # or evicted episodes would stay in memory
            _train(run_directory, trainer, user_callbacks, until_reward=False)


def _train(
    run_directory: RunDirectory, trainer: Trainer, user_callbacks: UserCallbacks, until_reward: bool
) -> None:
    checkpoints = CheckpointCallback(run_directory)
    # The episodes of an actor that restores are fragments, so its best trajectory is replayed.
    restorer = trainer.actor if isinstance(trainer.actor, RestoresSimulator) else None
    callbacks: list[Callback] = [StopOnSuccessCallback()] if until_reward else []
    callbacks += make_recorders(run_directory, trainer)
    callbacks += [MetricsCallback(run_directory), checkpoints, user_callbacks]
    display = user_callbacks.display
    try:
        with display(trainer.get_status) if display else nullcontext(), limit_torch_threads():
            checkpoints.save(trainer)
            run_directory.write_config(trainer.config)  # last, since it makes the directory a run
            trainer.train(callbacks)
            if restorer and not ((video := trainer.history.video) and video.is_success):
                with trainer.envs.open_single() as envs:
                    trainer.history.video = record_trajectory(envs, *restorer.get_best_trajectory())
                checkpoints.save(trainer)
    except (KeyboardInterrupt, *RUN_FAILURES) as stop:
        if run_directory.has_run():
            stop.add_note(f"Continue with: cairn resume {run_directory.path}")
        raise
