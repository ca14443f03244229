"""The callbacks that keep episodes of a run."""

from cairn.algorithms.base import RestoresSimulator
from cairn.data.transition import Transition
from cairn.envs import doom
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.registry import is_doom_file
from cairn.training.archive import ArchiveWriter, EpisodeArchive
from cairn.training.chunks import ChunkStore
from cairn.training.raw_observations import LeafReader, RawSpace
from cairn.training.recording import (
    ActionRecorder,
    EpisodeRecorder,
    ObservationRecorder,
    get_first_row_action,
    list_running_chunks,
    to_columns,
)
from cairn.training.run_directory import RunDirectory
from cairn.training.trainer import Callback, Trainer
from cairn.training.video_callback import SuccessVideoCallback, VideoRecorder


def make_recorders(run_directory: RunDirectory, trainer: Trainer) -> list[Callback]:
    """Recording begins at once, so call it before the first checkpoint."""
    # The episodes of an actor that restores are fragments, which make no useful video.
    is_restorer = isinstance(trainer.actor, RestoresSimulator)
    video_callbacks: list[Callback] = [] if is_restorer else [VideoRecorder()]
    if not trainer.config.record_episodes:
        return video_callbacks
    store = run_directory.chunk_store
    archiver = ArchiveCallback(trainer, store)
    return [archiver, *video_callbacks, SuccessVideoCallback(archiver.writer, store)]


class ArchiveCallback(Callback):
    """Records every episode, and offers it to `history.archive`."""

    def __init__(self, trainer: Trainer, store: ChunkStore) -> None:
        history, envs, config = trainer.history, trainer.envs, trainer.config
        if not history.archive:
            space, env_spec = envs.get_own_definition()
            history.archive = EpisodeArchive(RawSpace.from_space(space), env_spec)
        archive = history.archive
        store.open(archive.list_chunks() + list_running_chunks(envs.loaded_states))
        self.writer = ArchiveWriter(archive, history.success_rule, store)

        # A Doom episode is a function of `np_random` at its reset and of its actions. Copying its
        # large frames would slow training, and compressing them far more.
        is_doom = config.env in doom.BUILT_IN or is_doom_file(config.env)
        uses_reset_keys = is_doom and not config.distraction
        leaf_reader = LeafReader(archive.observation_space.to_space())
        recorder_type: type[EpisodeRecorder] = (
            ActionRecorder if uses_reset_keys or history.uses_restore else ObservationRecorder
        )
        self._recorder: EpisodeRecorder = recorder_type(envs, leaf_reader, store)
        envs.start_recording(self._recorder, uses_reset_keys)
        if history.uses_restore and not history.steps:
            leaves = leaf_reader.copy_leaves(envs.reset_results[0].observation)
            archive.start_observation = store.write(
                to_columns(get_first_row_action(envs.spaces), 0.0, leaves)
            )
            archive.start_state = envs.save_simulator_state(0)
            self._recorder.set_state(0, b"")

    def before_update(self, trainer: Trainer) -> None:
        """A checkpoint may be written now, and it already counts the step."""
        self._archive_ended()

    def after_step(
        self, trainer: Trainer, transition: Transition, ended: list[EpisodeStats]
    ) -> None:
        self._archive_ended()
        self._recorder.write_full_buffers()

    def on_training_end(self, trainer: Trainer) -> None:
        self._archive_ended()
        envs, recorder = trainer.envs, self._recorder
        # After a failure, a buffer's last observation may have been overwritten.
        for env_index, buffer in recorder.buffers.items() if envs.is_consistent else ():
            self._offer(envs.get_running_episode(env_index), buffer)
        if not (envs.is_restorable and envs.is_consistent):  # else the checkpoint continues them
            while recorder.buffers:
                recorder.release(recorder.buffers.popitem()[1])

    def _archive_ended(self) -> None:
        while self._recorder.ended:
            stats, buffer = self._recorder.ended.pop(0)
            self._offer(stats, buffer)
            if stats.complete:
                self._recorder.release(buffer)

    def _offer(self, stats: EpisodeStats, buffer: object) -> None:
        if self.writer.accepts(stats) and (recording := self._recorder.to_recording(buffer)):
            self.writer.add(stats, recording)
