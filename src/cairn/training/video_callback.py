"""Keeps one episode for the report in `history.video`: a success, if the run has one."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from cairn.algorithms.base import GoalSummary, HasGoals
from cairn.core.errors import EnvError, InputError
from cairn.data.preprocessing.observations import unflatten_leaves
from cairn.data.transition import Transition
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.vector_env import VectorEnv
from cairn.training.archive import ArchivedEpisode, ArchiveWriter
from cairn.training.chunks import ChunkStore
from cairn.training.history import RunHistory
from cairn.training.raw_observations import LeafReader
from cairn.training.replay import replay_recording
from cairn.training.trainer import Callback, Trainer
from cairn.training.video import REPLAY_EPISODE_ID, EpisodeVideo, to_rgb

MAX_VIDEO_FRAMES = 1000
MAX_FRAME_SIDE = 210  # pixels


class VideoRecorder(Callback):
    """Records the first environment. A success wins, then the highest return, then the latest."""

    def __init__(self) -> None:
        self._frames: deque[np.ndarray] = deque(maxlen=MAX_VIDEO_FRAMES)
        self._goal_summaries: deque[GoalSummary] = deque(maxlen=MAX_VIDEO_FRAMES)
        self._goal_source: HasGoals | None = None

    def on_training_start(self, trainer: Trainer) -> None:
        self._goal_source = trainer.actor if isinstance(trainer.actor, HasGoals) else None

    def before_step(self, trainer: Trainer) -> None:
        if self._frames or trainer.envs.is_first_frame:
            self._frames.append(_to_video_frame(trainer.envs.image))
            if self._goal_source:
                self._goal_summaries.append(self._goal_source.get_goal_summary(0))

    def after_step(
        self, trainer: Trainer, transition: Transition, ended: list[EpisodeStats]
    ) -> None:
        if transition.ended[0]:
            self._finish_episode(trainer, ended[0])

    def on_training_end(self, trainer: Trainer) -> None:
        """An unfinished episode is kept only if there is no other."""
        if (episode := trainer.envs.get_running_episode(0)).steps and not trainer.history.video:
            self._finish_episode(trainer, episode)

    def _finish_episode(self, trainer: Trainer, episode: EpisodeStats) -> None:
        history, best = trainer.history, _reclassify_video(trainer.history)
        is_success = episode.outcome.is_success(history.success_rule)
        rank = is_success, episode.total_reward
        if self._frames and (not best or rank >= (bool(best.is_success), best.total_reward)):
            if trainer.envs.is_consistent:  # else the step after the last frame failed
                self._frames.append(_to_video_frame(trainer.envs.step_image))
                self._goal_summaries.extend(list(self._goal_summaries)[-1:])
            history.video = EpisodeVideo(
                episode.episode_id,
                episode.total_reward,
                np.stack(self._frames),
                list(self._goal_summaries),
                episode.length + 1 - len(self._frames),
                episode.outcome,
                is_success,
            )
        self._frames.clear()
        self._goal_summaries.clear()


class SuccessVideoCallback(Callback):
    """While the video is no success, replaces it with the first success of any environment."""

    def __init__(self, archive_writer: ArchiveWriter, store: ChunkStore) -> None:
        self._archive_writer, self._store = archive_writer, store
        self._has_failed = False

    def before_update(self, trainer: Trainer) -> None:
        self._update_video(trainer)

    def after_step(
        self, trainer: Trainer, transition: Transition, ended: list[EpisodeStats]
    ) -> None:
        self._update_video(trainer)

    def on_training_end(self, trainer: Trainer) -> None:
        self._update_video(trainer)

    def _update_video(self, trainer: Trainer) -> None:
        video = _reclassify_video(trainer.history)
        if self._has_failed or (video and video.is_success):
            return
        if episode := self._archive_writer.find_first_success():
            try:
                trainer.history.video = self._make_video(trainer, episode)
            except (EnvError, InputError) as error:  # no reason to end the run
                self._has_failed = True
                trainer.add_notes([f"The video cannot show the first success. {error}"])

    def _make_video(self, trainer: Trainer, episode: ArchivedEpisode) -> EpisodeVideo:
        archive, recording = trainer.history.archive, episode.recording
        assert archive
        leaf_reader = LeafReader(archive.observation_space.to_space())

        def read_images(blocks: Iterable[list[np.ndarray]]) -> Iterator[np.ndarray]:
            for _, _, *columns in blocks:
                for leaves in zip(*columns, strict=True):
                    parts = dict(zip(leaf_reader.spaces, leaves, strict=True))
                    yield trainer.envs.to_image(unflatten_leaves(parts))

        if recording.checksum is None:
            frames = _keep_last_frames(read_images(map(self._store.read, recording.chunks)))
        else:
            with trainer.envs.open_single() as envs:
                rows = replay_recording(envs, archive, recording, self._store)
                # Before the first step, a restored environment has no image of its own.
                frames = _keep_last_frames(envs.step_image for i, _ in enumerate(rows) if i)
        return EpisodeVideo(
            REPLAY_EPISODE_ID if trainer.history.uses_restore else episode.episode_id,
            episode.total_reward,
            frames,
            [],
            episode.outcome.length + 1 - len(frames),
            episode.outcome,
            is_success=True,
        )


def record_trajectory(
    envs: VectorEnv, simulator_state: Any, actions: np.ndarray
) -> EpisodeVideo | None:
    """Replay `actions` in a single environment. A long trajectory is subsampled."""
    envs.reset(np.random.SeedSequence(0))
    envs.restore_simulator_states({0: simulator_state})
    frames, stride, total_reward = [], -(-len(actions) // MAX_VIDEO_FRAMES), 0.0
    for step in range(len(actions)):
        transition, _ = envs.step(actions[step : step + 1])
        total_reward += float(transition.reward[0])
        if (len(actions) - 1 - step) % stride == 0:
            frames.append(_to_video_frame(envs.step_image))
    return EpisodeVideo(REPLAY_EPISODE_ID, total_reward, np.stack(frames), []) if frames else None


def _reclassify_video(history: RunHistory) -> EpisodeVideo | None:
    """Bring `history.video.is_success` up to date with the success rule, and return the video."""
    if (video := history.video) and video.outcome:
        is_success = video.outcome.is_success(history.success_rule)
        if is_success != video.is_success:
            history.video = replace(video, is_success=is_success)
    return history.video


def _keep_last_frames(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.stack(deque(map(_to_video_frame, images), maxlen=MAX_VIDEO_FRAMES))


def _to_video_frame(image: np.ndarray) -> np.ndarray:
    image = to_rgb(image)
    if (scale := MAX_FRAME_SIDE / max(image.shape)) < 1:
        return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return image
