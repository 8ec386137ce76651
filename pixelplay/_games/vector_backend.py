"""The back end for a user's vector environment: one call steps every copy."""

from collections.abc import Sequence

from pixelplay._catalog import gym_spaces
from pixelplay._catalog.game_name import GameName
from pixelplay._catalog.gym_description import NO_LIMIT
from pixelplay._catalog.gym_loading import load_copies
from pixelplay._catalog.vector_rows import AutoresetMode, Copies, Copy
from pixelplay._games.backend import Played
from pixelplay._games.gym_adapter import Gymnasium
from pixelplay._games.local_backend import LocalBackend
from pixelplay._settings.common import GameSettings, learns_repeats
from pixelplay._system.console import warn_once
from pixelplay._system.global_streams import GlobalStreams


class VectorBackend(LocalBackend):
    """Each copy's result is then read and checked as that of any Gymnasium game is."""

    def __init__(self, copies: Copies, seeds: Sequence[int], settings: GameSettings) -> None:
        self._copies = copies
        self._actions = gym_spaces.Actions(copies.vector.single_action_space)
        indices = iter(range(len(seeds)))

        def start(seed: int) -> Gymnasium:
            return Gymnasium(settings, seed, env=Copy(copies, next(indices)))

        super().__init__(start, seeds, settings, streams=GlobalStreams(seeds))

    @staticmethod
    def start(settings: GameSettings, seeds: Sequence[int]) -> "VectorBackend | None":
        """None if the game is no vector environment, or its copies cannot step together."""
        with GlobalStreams([*seeds, 0]):
            copies = load_copies(GameName.in_settings(vars(settings)), len(seeds))
        if copies is None:
            return None
        if not (reason := _why_apart(copies, settings)):
            if len(seeds) < getattr(settings, "num_envs", 0):
                warn_once(
                    "--game-processes or --game-groups divides the vector environment into smaller "
                    "ones. If the factory's copies differ, only its first ones are played."
                )
            return VectorBackend(copies, seeds, settings)
        copies.close()
        warn_once(
            f"each copy of the game is a vector environment of its own, with num_envs=1, because "
            f"{reason}. That is slower, and if the factory's copies differ, only its first is "
            "played."
        )
        return None

    def receive(self) -> Played:
        with self._streams:
            self._copies.step([*map(self._actions.of_game, self._sent.actions.tolist())])
        return super().receive()


def _why_apart(copies: Copies, settings: GameSettings) -> str | None:
    if settings.frame_skip > 1 or learns_repeats(settings):
        return "a held action must end with its episode"
    if settings.wrapper or settings.isolate_games:
        return f"{'--wrapper' if settings.wrapper else '--isolate-games'} is for single games"
    if not copies.resets_by_copy and copies.mode is AutoresetMode.NEXT_STEP:
        return (
            "under NEXT_STEP it resets a copy only in a step that is no transition; SAME_STEP and "
            "DISABLED do without that"
        )
    if not copies.resets_by_copy and settings.max_episode_frames != NO_LIMIT:
        return "it cannot reset one copy at --max-episode-frames"
    return None
