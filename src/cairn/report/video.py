"""One episode as a video: the view, the waypoint and the route, side by side."""

import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import cv2
import imageio_ffmpeg
import numpy as np

from cairn.report.plans import Viewport
from cairn.report.trajectory_view import TrajectoryView, draw_trajectory, is_vector_video
from cairn.training.coverage import CoverageTracker
from cairn.training.history import RunHistory
from cairn.training.video import REPLAY_EPISODE_ID, EpisodeVideo, to_rgb

FRAMES_PER_SECOND = 15
PANEL_SIZE = (320, 240)  # width and height in pixels
CAPTION_PIXELS = 32
MARGIN_PIXELS = 8
BACKGROUND_COLOR, WALL_COLOR, WHITE = (24, 27, 33), (170, 176, 186), (255, 255, 255)
VISITED_COLOR = (58, 64, 76)


def encode_video(history: RunHistory, video: EpisodeVideo) -> bytes:
    """An H.264 MP4 file."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "episode.mp4")
        frames = render_video_frames(history, video)
        first_frame = next(frames)
        size = first_frame.shape[1::-1]
        options = ["-preset", "superfast", "-crf", "29"]
        writer = imageio_ffmpeg.write_frames(
            str(path), size, fps=FRAMES_PER_SECOND, quality=None, output_params=options
        )
        writer.send(None)
        for frame in chain([first_frame], frames):
            writer.send(frame)
        writer.close()
        return path.read_bytes()


def has_top_view(history: RunHistory, video: EpisodeVideo) -> bool:
    return bool(history.floor) and video.episode_id != REPLAY_EPISODE_ID


def has_waypoint_view(history: RunHistory, video: EpisodeVideo) -> bool:
    """A landmark's thumbnail is worth showing only if it is an image."""
    return bool(video.goal_summaries and history.graph_summary) and all(history.spaces.frame_shape)


def render_video_frames(history: RunHistory, video: EpisodeVideo) -> Iterator[np.ndarray]:
    top_view = _TopView(history) if has_top_view(history, video) else None
    is_vector, has_waypoints = is_vector_video(history, video), has_waypoint_view(history, video)
    trajectory_view = TrajectoryView(history, video) if is_vector and not top_view else None
    for frame_index, image in enumerate(video.frames):
        step = video.first_step + frame_index
        # A replay may be subsampled, so its frames have no step.
        title = "replay" if video.episode_id == REPLAY_EPISODE_ID else f"step {step}"
        goal_summary = video.goal_summaries[frame_index] if video.goal_summaries else None
        previews = list(goal_summary.previews) if goal_summary else []
        activity = f": {goal_summary.activity}" if goal_summary else ""
        panels, route_title = {}, title + activity
        if not is_vector:
            panels[f"view, {title}"] = _resize_image(image, PANEL_SIZE)
            route_title = f"route{activity}"
        if has_waypoints and previews:
            panels["waypoint"] = _resize_image(previews[0], PANEL_SIZE)
        elif has_waypoints:
            panels["no waypoint"] = _make_blank_image(PANEL_SIZE)
        if top_view:
            route = goal_summary.route if goal_summary else np.zeros((0, 2), int)
            panels[route_title] = top_view.draw(video.episode_id, step, route)
        elif trajectory_view:
            panels[route_title] = trajectory_view.draw(frame_index)
        elif has_waypoints:
            panels[route_title] = _tile_images(previews[1:])
        yield np.hstack([_add_caption(panel, text) for text, panel in panels.items()])


class _TopView:
    def __init__(self, history: RunHistory) -> None:
        viewport = Viewport.from_histories([history])
        corners = viewport.floor.walls.reshape(-1, 2)
        self._center = (viewport.low + viewport.high) / 2
        scales = (np.array(PANEL_SIZE) - 2 * MARGIN_PIXELS) / (viewport.high - viewport.low)
        self._scale = scales.min() if len(corners) else scales
        self._paths = {e.episode_id: e.path for e in history.episodes + history.demonstrations}
        self._floor_image = _make_blank_image(PANEL_SIZE)
        if not len(corners):  # without walls, the visited cells outline the floor
            cell_size = viewport.floor.cell_size
            cells = np.array(list(CoverageTracker(history.floor, history.episodes).visited_cells))
            for corner in cells.reshape(-1, 2) * cell_size:
                low, high = self._to_pixels(np.array([corner, corner + cell_size])).tolist()
                cv2.rectangle(self._floor_image, low, high, VISITED_COLOR, cv2.FILLED)
        cv2.polylines(
            self._floor_image, list(self._to_pixels(corners).reshape(-1, 2, 2)), False, WALL_COLOR
        )

    def draw(self, episode_id: int, step: int, route: np.ndarray) -> np.ndarray:
        panel = self._floor_image.copy()
        trajectory = self._to_pixels(self._paths[episode_id][: step + 1])
        positions = np.reshape(
            [self._paths[episode][step_index] for episode, step_index in route.tolist()], (-1, 2)
        )
        waypoints = self._to_pixels(positions[np.isfinite(positions[:, 0])])
        draw_trajectory(panel, trajectory, waypoints, WHITE, 1)
        return panel

    def _to_pixels(self, points: np.ndarray) -> np.ndarray:
        upright = (points - self._center) * self._scale * (1, -1)
        return np.rint(upright + np.array(PANEL_SIZE) / 2).astype(np.int32)


def _make_blank_image(size: tuple[int, int]) -> np.ndarray:
    # Several times as fast as `np.full`, which copies a color one pixel at a time.
    return (
        np.tile(np.array(BACKGROUND_COLOR, np.uint8), size[0]).reshape(1, -1, 3).repeat(size[1], 0)
    )


def _resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(to_rgb(image), size, interpolation=cv2.INTER_NEAREST)


def _tile_images(images: list[np.ndarray]) -> np.ndarray:
    """Tile up to four images in row-major order."""
    half = (PANEL_SIZE[0] // 2, PANEL_SIZE[1] // 2)
    tiles = [_resize_image(image, half) for image in images] + [_make_blank_image(half)] * 4
    return np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:4])])


def _add_caption(panel: np.ndarray, text: str) -> np.ndarray:
    strip = _make_blank_image((panel.shape[1], CAPTION_PIXELS))
    origin = (MARGIN_PIXELS, CAPTION_PIXELS - 11)
    cv2.putText(strip, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.55, WHITE, 1, cv2.LINE_AA)
    captioned = np.vstack([strip, panel])
    captioned[:, -2:] = BACKGROUND_COLOR  # separates it from the next panel
    return captioned
