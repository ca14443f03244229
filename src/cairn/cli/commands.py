"""One function per command; tyro builds the command line from signatures and docstrings.

Heavy packages are imported inside the functions, so that `--help` answers at once.
"""

import gc
import json
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

import cairn
from cairn.cli.values import parse_env_args, parse_reset_options, parse_sweep
from cairn.core.defaults import EVALUATE_EPISODES, NAVIGATE_EPISODES, SEEDS
from cairn.core.errors import InputError

if TYPE_CHECKING:
    from cairn.training.trainer import ProgressDisplay


def _with_metavar(placeholder: str) -> Any:
    """Set the metavar, and hide tyro's default hint: it shows None where a config file applies."""
    return tyro.conf.arg(metavar=placeholder, help_behavior_hint="")


EnvArgs = Annotated[tyro.conf.UseAppendAction[tuple[str, ...]], _with_metavar("KEY=VALUE")]
RunDirectoryArg = Annotated[Path, _with_metavar("DIR")]
Env = Annotated[str, _with_metavar("ENV")]
Method = Annotated[str | None, _with_metavar("NAME")]
Steps = Annotated[int | None, _with_metavar("N")]
Out = Annotated[Path | None, _with_metavar("DIR")]
Config = Annotated[Path | None, _with_metavar("FILE")]
Device = Annotated[Literal["auto", "cpu", "cuda"] | None, _with_metavar("auto|cpu|cuda")]
Function = Annotated[str | None, _with_metavar("MODULE:FUNCTION")]
Count = Annotated[int | None, _with_metavar("N")]
Distraction = Annotated[str | None, _with_metavar("KIND[,chance=P][,action=N]")]


@cache
def _import_run_dependencies() -> ProgressDisplay:
    """Import the heavy packages, and return the progress display.

    Their objects live until exit, so garbage collection skips them, which saves a second.
    """
    gc.disable()
    import_module("cairn.api")
    from cairn.cli.progress import show_progress

    gc.freeze()
    gc.enable()
    return show_progress


def explore(
    env: Env,
    /,
    method: Method = None,
    steps: Steps = None,
    seed: Annotated[int | None, _with_metavar("S")] = None,
    out: Out = None,
    env_arg: EnvArgs = (),
    reset_option: EnvArgs = (),
    config: Config = None,
    device: Device = None,
    position: Function = None,
    distraction: Distraction = None,
    demo: Annotated[tyro.conf.UseAppendAction[tuple[Path, ...]], _with_metavar("FILE.npz")] = (),
    success: Function = None,
    until_reward: bool = False,
    eval_every: Steps = None,
    eval_episodes: Count = None,
) -> None:
    """Explore an environment, and print the path of the report.

    Args:
        env: A name from `cairn list`, a .wad, .cfg or maze .txt file, or a Gymnasium id such
            as module:Id-v0.
        method: A method from `cairn list`, or your own bonus as module:Class (default: cairn).
        steps: Environment steps summed over all environments (default: 500000).
        seed: Seeds the agent and the environments (default: 0).
        out: A new or empty directory (default: a fresh one under runs/).
        env_arg: An argument for the environment, typed as in TOML, else a string. May repeat.
        reset_option: An entry of the options of every reset, typed like env_arg. May repeat.
        config: A TOML file of settings, such as another run's config.toml. Flags override it.
        device: Where the networks run (default: auto).
        position: Reads the agent's position from the environment, for coverage plots.
        distraction: Noise over the images: boxes, pixels, objects or tv. It appears with that
            probability per step (default: 1), and with action=N only after that action.
        demo: A recorded demonstration that seeds the map. May repeat.
        success: Returns after each step whether the task has been achieved (default: the
            environment's own flag, or else a rule on its rewards).
        until_reward: Stop at the first success or, where that is undefined, a sparse reward.
        eval_every: Evaluate the policy every N steps, and log the result (default: never).
        eval_episodes: Episodes of each evaluation; they are not part of --steps (default: 20).
    """
    show_progress = _import_run_dependencies()
    run = cairn.explore(
        env,
        method,
        steps,
        seed=seed,
        out=out,
        env_args=parse_env_args(env_arg),
        reset_options=parse_reset_options(reset_option),
        config=config,
        device=device,
        position=position,
        distraction=distraction,
        demos=demo,
        success=success,
        until_reward=until_reward,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        watch=show_progress,
    )
    print(run.path / "report.html")


def resume(
    run_directory: RunDirectoryArg,
    /,
    steps: Steps = None,
    eval_every: Steps = None,
    eval_episodes: Count = None,
) -> None:
    """Continue a run from its last checkpoint.

    Args:
        run_directory: The run directory.
        steps: The new total (default: the run's own budget).
        eval_every: As for explore; 0 turns evaluation off (default: the run's own).
        eval_episodes: As for explore (default: the run's own).
    """
    show_progress = _import_run_dependencies()
    run = cairn.load(run_directory).resume(
        steps, eval_every=eval_every, eval_episodes=eval_episodes, watch=show_progress
    )
    print(run.path / "report.html")


def evaluate(
    run_directory: RunDirectoryArg,
    /,
    episodes: int = EVALUATE_EPISODES,
    seed: int = 0,
    env_arg: EnvArgs = (),
    reset_option: EnvArgs = (),
    deterministic: bool = False,
) -> None:
    """Evaluate a run's best policy without training, and print the result as JSON.

    Args:
        run_directory: The run directory.
        episodes: Number of episodes.
        seed: Seeds the episodes.
        env_arg: Overrides the run's environment arguments.
        reset_option: Overrides the run's reset options.
        deterministic: Take the best action at each step, with no sampling.
    """
    with redirect_stdout(sys.stderr):  # keeps the environment's output out of the JSON
        result = cairn.load(run_directory).evaluate(
            episodes,
            seed=seed,
            env_args=parse_env_args(env_arg),
            reset_options=parse_reset_options(reset_option),
            deterministic=deterministic,
        )
    print(json.dumps(result))


def navigate(
    run_directory: RunDirectoryArg,
    /,
    *,
    goal: Annotated[Path, _with_metavar("FILE")],
    episodes: int = NAVIGATE_EPISODES,
    seed: int = 0,
    env_arg: EnvArgs = (),
) -> None:
    """Navigate to the location of a goal observation, and print the result as JSON.

    Args:
        run_directory: A run of the method cairn.
        goal: The observation at the goal: an image, or an .npy or .npz file.
        episodes: Maximum number of episodes.
        seed: Seeds the episodes.
        env_arg: Overrides the run's environment arguments.
    """
    arguments = parse_env_args(env_arg)
    with redirect_stdout(sys.stderr):
        result = cairn.load(run_directory).navigate(
            goal, episodes=episodes, seed=seed, env_args=arguments
        )
    print(json.dumps(result))


def report(run_directory: RunDirectoryArg, /) -> None:
    """Regenerate a run's report.html, and print its path.

    Args:
        run_directory: The run directory.
    """
    print(cairn.load(run_directory).report())


def export(
    run_directory: RunDirectoryArg,
    /,
    policy: Annotated[Path | None, _with_metavar("FILE.onnx")] = None,
    dataset: Annotated[str | None, _with_metavar("NAME-v0")] = None,
    successful_only: bool = False,
    deterministic: bool = False,
) -> None:
    """Export a run's policy or its episodes, and print the path of the result.

    Args:
        run_directory: The run directory.
        policy: A new ONNX file for the policy, with its preprocessing.
        dataset: The id of a new Minari dataset for the episodes.
        successful_only: Write only the successful episodes to the dataset.
        deterministic: The exported policy takes the best action, with no sampling.
    """
    if (policy is None) == (dataset is None):
        raise InputError("Give either --policy FILE.onnx or --dataset NAME-v0.")
    if successful_only and dataset is None:
        raise InputError("--successful-only applies to --dataset, not to --policy.")
    if deterministic and policy is None:
        raise InputError("--deterministic applies to --policy, not to --dataset.")
    with redirect_stdout(sys.stderr):
        run = cairn.load(run_directory)
        if policy is not None:
            path = run.export_policy(policy, deterministic=deterministic)
        elif dataset is not None:
            path = run.export_dataset(dataset, successful_only=successful_only)
    print(path)


def compare(
    env: Env,
    /,
    *,
    methods: Annotated[tuple[str, ...], _with_metavar("NAME...")],
    sweep: Annotated[
        tyro.conf.UseAppendAction[tuple[str, ...]], _with_metavar("KEY=VALUE,VALUE...")
    ] = (),
    seeds: int = SEEDS,
    steps: Steps = None,
    out: Out = None,
    env_arg: EnvArgs = (),
    reset_option: EnvArgs = (),
    config: Config = None,
    device: Device = None,
    episodes: int = EVALUATE_EPISODES,
    jobs: int = 1,
    distraction: Distraction = None,
    position: Function = None,
    success: Function = None,
    eval_every: Steps = None,
    eval_episodes: Count = None,
    ray: Annotated[str | None, _with_metavar("ADDRESS")] = None,
    cpus: float = 1,
    gpus: float = 0,
) -> None:
    """Compare methods and settings over seeds, and print the report's path. Repeat to continue.

    Args:
        env: As for explore.
        methods: Methods from `cairn list`, or your own bonuses as module:Class.
        sweep: A setting and its values, such as bonus.weight=0.1,1 or env_args.size=10,20. Each
            method that has the setting runs with each value. May repeat, for all combinations.
        seeds: Number of seeds, counted from 0.
        steps: Environment steps of each run (default: 500000).
        out: The study's directory (default: one under runs/, named after the environment).
        env_arg: An argument for the environment. May repeat.
        reset_option: An entry of the options of every reset, typed like env_arg. May repeat.
        config: A TOML file of settings. A table methods.NAME holds one method's own.
        device: Where the networks run (default: auto).
        episodes: Evaluation episodes after each run.
        jobs: Number of parallel runs.
        distraction: As for explore.
        position: As for explore.
        success: As for explore.
        eval_every: As for explore.
        eval_episodes: As for explore.
        ray: A Ray cluster to run on. Its machines must share this directory.
        cpus: CPUs per run on the Ray cluster.
        gpus: GPUs per run on the Ray cluster; may be a fraction.
    """
    show_progress = _import_run_dependencies()
    comparison = cairn.compare(
        env,
        methods,
        sweep=parse_sweep(sweep),
        seeds=seeds,
        steps=steps,
        out=out,
        env_args=parse_env_args(env_arg),
        reset_options=parse_reset_options(reset_option),
        config=config,
        device=device,
        episodes=episodes,
        jobs=jobs,
        distraction=distraction,
        position=position,
        success=success,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        ray=ray,
        cpus=cpus,
        gpus=gpus,
        watch=show_progress,
    )
    print(comparison.path / "report.html")


def experiment(
    name: Annotated[str, _with_metavar("NAME")],
    /,
    env: Annotated[str | None, _with_metavar("ENV")] = None,
    env_arg: EnvArgs = (),
    seeds: int = SEEDS,
    steps: Steps = None,
    out: Out = None,
    jobs: int = 1,
    data: Annotated[Path | None, _with_metavar("DIR")] = None,
) -> None:
    """Run a named experiment, and print its findings and its report's path. Repeat it to continue.

    Args:
        name: detachment, fashion-mnist or treasure-hunt.
        env: Another environment for detachment, with a floor plan.
        env_arg: An argument for the environment. May repeat.
        seeds: Number of seeds, counted from 0.
        steps: Environment steps of each run (default: the experiment's own).
        out: The study's directory (default: runs/NAME).
        jobs: Number of parallel runs.
        data: A directory that holds Fashion-MNIST (default: it is downloaded).
    """
    show_progress = _import_run_dependencies()
    report_path, findings = cairn.experiment(
        name,
        env=env,
        env_args=parse_env_args(env_arg),
        seeds=seeds,
        steps=steps,
        out=out,
        jobs=jobs,
        data=data,
        watch=show_progress,
    )
    for finding in findings:
        print(f"{finding.verdict}: {finding.claim}")
    print(report_path)


def check(
    env: Env,
    /,
    env_arg: EnvArgs = (),
    reset_option: EnvArgs = (),
    config: Config = None,
    method: Method = None,
    position: Function = None,
    success: Function = None,
) -> None:
    """Print how an environment is preprocessed, its speed, and any problems with it.

    Args:
        env: As for explore.
        env_arg: An argument for the environment. May repeat.
        reset_option: An entry of the options of every reset, typed like env_arg. May repeat.
        config: A TOML file of settings.
        method: If it has a bonus, that is tested on this environment too.
        position: Reads the agent's position from the environment, for coverage plots.
        success: As for explore.
    """
    arguments = parse_env_args(env_arg)
    print(
        cairn.check(
            env,
            env_args=arguments,
            reset_options=parse_reset_options(reset_option),
            config=config,
            method=method,
            position=position,
            success=success,
        )
    )


def maze(
    layout_file: Annotated[Path | None, _with_metavar("PLAN.txt")] = None,
    /,
    *,
    out: Annotated[Path, _with_metavar("FILE.wad")],
    size: Annotated[int | None, _with_metavar("N")] = None,
    seed: int = 0,
) -> None:
    """Write a playable Doom maze, from a text plan or generated.

    Args:
        layout_file: Rows of # (wall), . (floor), S (start) and G (goal).
        out: The file to write.
        size: Chambers per side of a generated maze (default: 6).
        seed: Chooses the textures, and a generated maze's layout.
    """
    from cairn.envs.mazes.export import write_maze

    write_maze(out, layout_file, size, seed)
    print(out)


def list_names() -> None:
    """List the built-in environments and the methods."""
    from cairn.algorithms.registry import SUMMARIES
    from cairn.envs.registry import BUILT_IN

    for title, rows in (("Environments", BUILT_IN), ("Methods", SUMMARIES)):
        print(title)
        for name, summary in rows.items():
            print(f"  {name:<17}{summary}")
