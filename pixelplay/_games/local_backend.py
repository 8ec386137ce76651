"""The back end that plays each environment in this process, whatever its game."""

import contextlib
from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np

from pixelplay._errors import UsageError
from pixelplay._games.backend import Actions, Frames, Outcomes, Played
from pixelplay._games.stepping import Stepper
from pixelplay._settings.common import GameSettings
from pixelplay._types import Environment, Viewer


class LocalBackend:
    def __init__(
        self,
        start: Callable[[int], Environment],
        seeds: Sequence[int],
        settings: GameSettings,
        viewer: Viewer | None = None,
        threads: int = 1,
        streams: contextlib.AbstractContextManager[None] | None = None,
    ) -> None:
        """`start` makes an environment from a seed. The games' code runs inside `streams`."""
        self._settings, self._stepper = settings, Stepper(threads)
        self._streams = streams or contextlib.nullcontext()
        started: dict[int, Environment] = {}
        try:
            try:
                self._for_each(
                    lambda index: started.update({index: start(seeds[index])}), range(len(seeds))
                )
            finally:
                self.environments = [started[index] for index in sorted(started)]
            self.environments[0].viewer = viewer
            self.reset()
        except BaseException:
            self.close()
            raise
        self.num_actions = self.environments[0].num_actions
        self._frames = self.first_frames.zeros(len(seeds))

    def _for_each(self, function: Callable[[int], None], indices: Sequence[int]) -> None:
        with self._streams:
            self._stepper.for_each(function, indices)

    def reset(self) -> None:
        """Start a new episode in every environment."""
        with self._streams:
            for environment in self.environments:
                environment.reset()
        screens, variables, legal, scores = zip(*map(self._look, self.environments), strict=True)
        self.first_frames = Frames(
            np.stack(screens),
            np.array(variables, np.float32),
            np.array(legal, bool),
            np.array(scores, np.float64),
        )

    def _look(self, environment: Environment) -> tuple[np.ndarray, np.ndarray, object, float]:
        """Its row of `Frames`."""
        legal = () if environment.legal is None else environment.legal
        screen = _preprocess(environment.screen(), self._settings)
        return screen, environment.variables, legal, environment.score

    def _write(self, frames: Frames, index: int) -> None:
        screen, variables, legal, score = self._look(self.environments[index])
        frames.screens[index], frames.scores[index] = screen, score
        if frames.variables.size:
            frames.variables[index] = variables
        if frames.legal.size:
            frames.legal[index] = legal

    def send(self, actions: Actions) -> None:
        self._sent = actions

    def receive(self) -> Played:
        actions, repeats, truncate, restart = (part.tolist() for part in self._sent)
        outcomes, cap = Outcomes.zeros(len(actions)), self._settings.max_episode_frames
        infos: dict[int, Mapping[str, float]] = {}

        def play(index: int) -> None:
            environment = self.environments[index]
            outcome = environment.hold(
                actions[index], min(repeats[index], cap - environment.frames)
            )
            self._write(self._frames, index)
            outcomes.rewards[index], outcomes.life_lost[index] = outcome.reward, outcome.life_lost
            outcomes.episode_frames[index] = environment.frames
            truncated = outcome.truncated or environment.frames >= cap or truncate[index]
            if outcome.terminated or truncated:
                outcomes.terminated[index] = outcome.terminated
                outcomes.truncated[index], infos[index] = truncated, environment.last_numbers()
                if restart[index]:
                    environment.reset()
                    self._write(self.first_frames, index)

        self._for_each(play, [index for index, frames in enumerate(repeats) if frames])
        return Played(outcomes, self._frames, infos)

    def close(self) -> None:
        self._stepper.close()
        for environment in self.environments:
            environment.close()


def _preprocess(screen: np.ndarray, settings: GameSettings) -> np.ndarray:
    """Pixels [H, W] or [H, W, C] -> [channels, height, width]. A vector is left as it is."""
    if screen.ndim == 1:
        return screen
    if settings.crop:
        screen = _crop(screen, settings.crop)
    are_planes = settings.observation.startswith("planes")
    if screen.shape[2:] == (3,) and not (settings.color or are_planes):
        screen = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)
    planes, size = np.atleast_3d(screen).transpose(2, 0, 1), settings.resolution
    if not size or screen.shape[:2] == size:
        return planes
    if are_planes:  # one by one, because OpenCV takes at most four channels
        return np.stack(
            [cv2.resize(plane, size[::-1], interpolation=cv2.INTER_AREA) for plane in planes]
        )
    screen = cv2.resize(screen, size[::-1], interpolation=cv2.INTER_AREA)
    return screen[None] if screen.ndim == 2 else screen.transpose(2, 0, 1)


def _crop(screen: np.ndarray, crop: tuple[int, ...]) -> np.ndarray:
    height, width = screen.shape[:2]
    if not (len(crop) == 4 and crop[0] < crop[1] <= height and crop[2] < crop[3] <= width):
        raise UsageError(
            f"--crop must be top,bottom,left,right inside this game's {height}x{width} screen, "
            f"not {','.join(map(str, crop))}. --crop none keeps all of it."
        )
    return screen[crop[0] : crop[1], crop[2] : crop[3]]
