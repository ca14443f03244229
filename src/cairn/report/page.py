"""The report of one run."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from cairn.report.advice import has_frontier_episodes, recommend_next_steps
from cairn.report.commands import RunCommands
from cairn.report.curves import plot_curves
from cairn.report.evidence import Outcomes, collect_evidence
from cairn.report.explanation import format_headline, list_evidence
from cairn.report.goals import find_success_positions, get_goal_label
from cairn.report.html import to_data_url, to_png_url, write_page
from cairn.report.plans import plot_graph, plot_visits
from cairn.report.privacy import redact_config, redact_directory
from cairn.report.rooms import plot_rooms
from cairn.report.thumbnails import plot_thumbnail_graph
from cairn.report.trajectory_view import is_vector_video
from cairn.report.vector_map import locate_landmarks, plot_vector_graph
from cairn.report.verdict import decide_verdict
from cairn.report.video import encode_video, has_top_view, has_waypoint_view
from cairn.training.config import RunConfig
from cairn.training.exports import summarize
from cairn.training.history import RunHistory
from cairn.training.video import REPLAY_EPISODE_ID, EpisodeVideo


def write_report(config: RunConfig, history: RunHistory, path: Path) -> None:
    """`path` is in the run's directory, which the report's commands name."""
    config, outcomes = redact_config(config), Outcomes(history)
    commands = RunCommands(redact_directory(path.parent), config)
    evidence = collect_evidence(outcomes, has_frontier_episodes(config, history))
    verdict = decide_verdict(evidence)
    write_page(
        path,
        "run.html",
        config=config,
        env=Path(config.env).name,
        history=history,
        verdict=verdict,
        headline=format_headline(verdict, evidence, history),
        evidence=list(list_evidence(verdict, evidence, config, outcomes)),
        next_steps=recommend_next_steps(verdict, evidence, config, history, commands),
        commands=commands,
        summary_fields=_format_summary(history),
        curves={title: to_png_url(figure) for title, figure in plot_curves(outcomes)},
        **_render_maps(outcomes),
        has_success=bool(outcomes.successful_ids),
        video=history.video and _render_video(outcomes, history.video),
    )


def _render_maps(outcomes: Outcomes) -> dict[str, Any]:
    history = outcomes.history
    graph_summary = history.graph_summary
    figures = dict.fromkeys(("visits", "rooms", "floor_graph", "vector_graph", "thumbnail_graph"))
    coordinates = goal_label = None
    if history.floor:
        successes = find_success_positions(outcomes)
        figures["rooms"] = plot_rooms(history)
        figures["visits"] = plot_visits(history, successes) if history.episodes else None
        figures["floor_graph"] = graph_summary and plot_graph(history, graph_summary, successes)
    elif graph_summary:
        goal_label = get_goal_label(outcomes, graph_summary)
        if coordinates := locate_landmarks(history, graph_summary):
            figures["vector_graph"] = plot_vector_graph(graph_summary, coordinates, goal_label)
        if all(history.spaces.frame_shape):
            figures["thumbnail_graph"] = plot_thumbnail_graph(graph_summary, goal_label)
    urls = {name: to_png_url(figure) for name, figure in figures.items()}
    return urls | {"coordinates": coordinates, "goal_label": goal_label}


def _render_video(outcomes: Outcomes, video: EpisodeVideo) -> dict[str, Any]:
    history, is_replay = outcomes.history, video.episode_id == REPLAY_EPISODE_ID
    is_success = None
    if history.success_criterion and video.outcome:
        is_success = video.outcome.is_success(history.success_rule)
    elif history.success_criterion and not is_replay:
        is_success = video.episode_id in outcomes.successful_ids
    return {
        "url": to_data_url("video/mp4", encode_video(history, video)),
        "is_success": is_success,
        "is_replay": is_replay,
        "is_vector": is_vector_video(history, video),
        "has_waypoint_view": has_waypoint_view(history, video),
        "has_top_view": has_top_view(history, video),
    }


def _format_summary(history: RunHistory) -> dict[str, str]:
    summary = summarize(history)
    event = "success" if history.success_criterion else "reward"
    first_step = summary[f"first_{event}_step"]
    summary_fields = {
        "steps": f"{history.steps:,}",
        "time": str(timedelta(seconds=round(history.seconds))),
        f"first {event} at step": "none yet" if first_step is None else f"{first_step:,}",
    }
    formats = {"best_return": "g", "coverage": ".0%", "late_coverage": ".0%"}
    formats |= {"cells": ",.0f", "rooms": ",", "landmarks": ","}
    for key, format_spec in formats.items():
        if summary[key] is not None:
            summary_fields[key.replace("_", " ")] = format(summary[key], format_spec)
    return summary_fields
