"""The report's content."""

import base64
import html
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import cv2
import pytest
from grid_envs import TINY_CONFIG, FloorPlanCorridorEnv, GridCorridorEnv

import cairn
from cairn.api import Run
from cairn.cli.main import main
from cairn.report.plans import plot_visits
from cairn.report.video import PANEL_SIZE
from cairn.training.run_directory import RunDirectory


@pytest.mark.parametrize(
    ("env", "method", "sections", "panel_count"),
    [
        (FloorPlanCorridorEnv, "cairn", ["verdict", "curves", "visits", "map", "episode"], 3),
        (GridCorridorEnv, "cairn", ["verdict", "curves", "map", "episode"], 3),
        (FloorPlanCorridorEnv, "random", ["verdict", "curves", "visits", "episode"], 2),
        (GridCorridorEnv, "random", ["verdict", "curves", "episode"], 1),
    ],
)
def test_report_is_self_contained_with_all_sections(env, method, sections, panel_count):
    run = cairn.explore(
        env, method, 800, config=TINY_CONFIG | ({} if method == "cairn" else {"agent": {}})
    )
    page = (run.path / "report.html").read_text()
    assert re.findall(r'<section id="(\w+)"', page) == sections
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    video = re.search(r'data:video/mp4;base64,([^"]+)', page)[1]
    Path("video.mp4").write_bytes(base64.b64decode(video))
    capture = cv2.VideoCapture("video.mp4")
    assert capture.get(cv2.CAP_PROP_FRAME_COUNT) == len(
        RunDirectory(run.path).load().history.video.frames
    )
    assert capture.read()[1].shape[1] == panel_count * PANEL_SIZE[0]


def test_visit_histogram_counts_every_position():
    run = cairn.explore(
        FloorPlanCorridorEnv, "random", 640, env_args={"rows": 1, "has_reward": False}
    )
    history = RunDirectory(run.path).load()[0]
    counts = plot_visits(history).axes[0].collections[0].get_array()
    assert counts.sum() == 640 + 32
    start_count = sum((episode.path == 0.5).all(1).sum() for episode in history.episodes)
    assert counts[0, 0] == start_count
    assert counts.shape == (1, 5)


def test_user_text_is_html_escaped():
    def make_env(label):
        return GridCorridorEnv()

    make_env.__qualname__ = "<b>bold"
    run = cairn.explore(
        make_env, "random", 1, env_args={"label": "</pre><script>alert(1)</script>"}
    )
    page = (run.path / "report.html").read_text()
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;b&gt;" in page


def test_vector_run_gets_a_verdict_a_map_and_commands_that_work(monkeypatch):
    config = TINY_CONFIG | {"eval_every": 380, "eval_episodes": 7}
    config["agent"] = config["agent"] | {"task_share": 1.0}
    arguments = {"env_args": {"desc": ["HSG"]}, "out": "runs/it's a lake"}
    run = cairn.explore("FrozenLake-v1", steps=380, config=config, **arguments)

    # Every episode after the update pursued the task, apart from one per environment at most.
    episodes = [e for e in RunDirectory(run.path).load().history.episodes if e.complete]
    task_count, task_successes = (run.metrics[-1][k] for k in ("task_episodes", "task_successes"))
    late_successes = sum(episode.total_reward for episode in episodes[-task_count:])
    assert 0 < task_successes < task_count < len(episodes)
    assert task_successes == pytest.approx(late_successes, abs=config["copies"])

    page = html.unescape((run.path / "report.html").read_text())
    success_count = round(7 * run.metrics[-1]["eval_success_rate"])
    assert f"Of the 7 episodes of the evaluation at step 380, {success_count} succeeded" in page
    assert "Success rate over environment steps" in page
    assert "by observation and edges from a start" in page
    assert "Green marks where the best stored episodes succeeded" in " ".join(page.split())
    assert "<h2>A successful episode</h2>" in page
    assert str(Path.cwd()) not in page

    calls = []
    for name in ("evaluate", "export_policy", "export_dataset"):
        monkeypatch.setattr(Run, name, lambda run, *_, **__: calls.append(run.path))
    commands = re.findall("<pre><code>cairn (.*)</code>", page)
    assert commands[-1].endswith("--dataset successes-v0 --successful-only")
    for command in commands:
        if not command.startswith("resume"):
            assert main(shlex.split(command)) == 0
    assert set(calls) == {run.path}


def test_run_of_the_first_format_gets_a_provisional_verdict():
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "format-1.zip", "run")
    page = cairn.load("run").report().read_text()
    assert "(provisional)" in page
    assert "did not record successes" in page
    assert "--dataset" not in page


PROBE = """<script>
addEventListener("load", () => document.title = JSON.stringify({
    images: [...document.images].map(image => image.naturalWidth > 0),
    videos: [...document.querySelectorAll("video")].map(video => video.videoWidth),
    overflows: document.documentElement.scrollWidth > innerWidth,
}));
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_renders_figures_and_video_in_narrow_viewport():
    study = cairn.compare("corridor", ["count"], seeds=1, steps=1100, episodes=1)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += "--disable-background-networking --disable-component-update --window-size=500,900"
    flags += " --no-sandbox" * (os.geteuid() == 0)

    def render_report(directory):
        page = Path("probed.html").resolve()
        page.write_text((directory / "report.html").read_text() + PROBE)
        command = [
            "chromium",
            *flags.split(),
            f"--user-data-dir={page.parent}/profile",
            page.as_uri(),
        ]
        dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return json.loads(re.search("<title>(.*)</title>", dom)[1])

    for directory, video_widths in (
        (study.path, []),
        (study.path / "count-0", [2 * PANEL_SIZE[0]]),
    ):
        result = render_report(directory)
        assert set(result.pop("images")) == {True}
        assert result == {"videos": video_widths, "overflows": False}
