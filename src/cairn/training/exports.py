"""A run's history in formats that other tools read."""

import io
import json
import time
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from cairn.data.graph_summary import GraphSummary
from cairn.training.coverage import CoverageTracker
from cairn.training.history import RunHistory
from cairn.training.storage import append_bytes, write_atomically, write_text


def summarize(history: RunHistory) -> dict[str, Any]:
    coverage_tracker = CoverageTracker(history.floor, history.episodes)
    metrics = coverage_tracker.get_metrics()
    returns = [episode.total_reward for episode in history.episodes if episode.complete]
    return {
        "steps": history.steps,
        "seconds": round(history.seconds, 1),
        "episodes": len(history.episodes),
        "eval_steps": max((row.get("eval_steps", 0) for row in history.metrics), default=0),
        "demo_steps": sum(demonstration.steps for demonstration in history.demonstrations),
        "first_reward_step": history.first_reward_step,
        "first_success_step": history.find_first_success_step(),
        "success_criterion": history.success_criterion,
        "best_return": max(returns, default=None),
        "recent_return": metrics.get("recent_return"),
        "coverage": metrics.get("coverage"),
        "late_coverage": coverage_tracker.compute_late_coverage(),
        "cells": metrics.get("cells"),
        "rooms": metrics.get("rooms"),
        "landmarks": len(history.graph_summary.step_ids) if history.graph_summary else None,
        "resumed_at": history.resumed_at,
        "restored_at": history.restored_at,
        "uses_restore": history.uses_restore,
        "notes": history.notes,
    }


def get_true_positions(history: RunHistory, step_ids: np.ndarray) -> np.ndarray:
    """[steps, 2] true positions. The history must have a floor plan."""
    paths = {
        episode.episode_id: episode.path for episode in history.episodes + history.demonstrations
    }
    return np.array([paths[episode_id][step] for episode_id, step in step_ids.tolist()]).reshape(
        -1, 2
    )


def write_graphml(history: RunHistory, graph_summary: GraphSummary, path: Path) -> None:
    columns = {
        "episode": graph_summary.step_ids[:, 0],
        "step": graph_summary.step_ids[:, 1],
        "familiarity": graph_summary.visit_counts,
    }
    if history.floor:
        columns["x"], columns["y"] = get_true_positions(history, graph_summary.step_ids).T
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    graph = nx.DiGraph()
    graph.add_nodes_from(enumerate(dict(zip(columns, row, strict=True)) for row in rows))
    edges = zip(*graph_summary.edges.T.tolist(), graph_summary.edge_counts.tolist(), strict=True)
    graph.add_weighted_edges_from(edges, weight="episodes")
    with write_atomically(path) as file:
        nx.write_graphml(graph, file, prettyprint=False)


class MetricsLog:
    """Writes each row to `metrics.jsonl` and to TensorBoard."""

    def __init__(self, run_directory: Path, history: RunHistory) -> None:
        """Start from the history's rows: what was logged after the last checkpoint is dropped."""
        self._path = run_directory / "metrics.jsonl"
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in history.metrics))
        self._events = run_directory / "tensorboard" / f"events.out.tfevents.{time.time_ns()}"
        self._events.parent.mkdir(exist_ok=True)
        self._add_event(file_version="brain.Event:2")
        # TensorBoard takes this as the sign to forget what earlier files hold from that step on.
        self._add_event(step=history.steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, row: dict[str, float]) -> None:
        append_bytes(self._path, json.dumps(row).encode() + b"\n")
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items()]
        self._add_event(step=row["steps"], summary=Summary(value=values))

    def _add_event(self, **content: Any) -> None:
        # Not through SummaryWriter, whose thread would hide a full disk.
        buffer = io.BytesIO()
        RecordWriter(buffer).write(Event(wall_time=time.time(), **content).SerializeToString())
        append_bytes(self._events, buffer.getvalue())
