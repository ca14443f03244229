"""A video panel for vector observations: the episode's trajectory in their coordinates."""

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from cairn.data.observations import to_images
from cairn.report.coordinates import Axis, compute_coordinates, images_to_vectors
from cairn.report.vector_map import label_axes
from cairn.training.history import RunHistory
from cairn.training.video import EpisodeVideo

PANEL_INCHES = (5.6, 4.0)  # at 100 dots per inch, multiples of the encoder's 16 pixels
AXES_RECTANGLE = (0.18, 0.17, 0.79, 0.8)
TRAJECTORY_COLOR, ROUTE_COLOR = (70, 150, 230), (255, 170, 40)


def is_vector_video(history: RunHistory, video: EpisodeVideo) -> bool:
    """Whether each frame is a vector as a gray square, neither shrunk nor rendered instead."""
    if all(history.spaces.frame_shape):
        return False
    return video.frames.shape[1:3] == to_images(history.spaces.blank(1)).shape[1:3]


class TrajectoryView:
    def __init__(self, history: RunHistory, video: EpisodeVideo) -> None:
        graph_summary, frame_count = history.graph_summary, len(video.frames)
        routes = [goal_summary.previews for goal_summary in video.goal_summaries]
        groups = [video.frames, graph_summary.thumbnails if graph_summary else np.zeros(0), *routes]
        size = history.spaces.vector_size
        vectors = np.vstack([images_to_vectors(images, size) for images in groups if len(images)])
        steps = np.full(len(vectors), np.nan)  # only the frames have one
        steps[:frame_count] = video.first_step + np.arange(frame_count)
        coordinates = compute_coordinates(history, vectors, Axis("step", steps))
        offsets = np.cumsum([len(images) for images in groups])

        figure = Figure(PANEL_INCHES, dpi=100)
        axes, canvas = figure.add_axes(AXES_RECTANGLE), FigureCanvasAgg(figure)
        axes.plot(*coordinates.points[frame_count : offsets[1]].T, ".", color="lightgray", ms=4)
        axes.update_datalim(coordinates.points)
        axes.autoscale_view()
        label_axes(axes, coordinates)
        canvas.draw()
        self._background = np.asarray(canvas.buffer_rgba())[..., :3].copy()
        pixels = axes.transData.transform(coordinates.points) * (1, -1) + (0, len(self._background))
        self._trajectory, _, *self._routes = (
            group[np.isfinite(group).all(1)].round().astype(np.int32)
            for group in np.split(pixels, offsets[:-1])
        )

    def draw(self, frame_index: int) -> np.ndarray:
        panel = self._background.copy()
        route = self._routes[frame_index] if self._routes else np.zeros((0, 2), np.int32)
        draw_trajectory(panel, self._trajectory[: frame_index + 1], route, (0, 0, 0), 2)
        return panel


def draw_trajectory(
    panel: np.ndarray,
    trajectory: np.ndarray,
    route: np.ndarray,
    agent_color: tuple[int, int, int],
    thickness: int,
) -> None:
    """`trajectory` and `route` are [points, 2] pixel coordinates. `route` may be empty."""
    cv2.polylines(panel, [trajectory], False, TRAJECTORY_COLOR, thickness, cv2.LINE_AA)
    if len(route):
        cv2.polylines(panel, [route], False, ROUTE_COLOR, thickness, cv2.LINE_AA)
        cv2.circle(panel, route[-1].tolist(), 5, ROUTE_COLOR, 2, cv2.LINE_AA)
    cv2.circle(panel, trajectory[-1].tolist(), 2 + thickness, agent_color, -1, cv2.LINE_AA)
