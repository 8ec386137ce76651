"""One copy of a game in a test, and what is shown and recorded of it."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pixelplay._compute.acceleration import plain_copy
from pixelplay._games import starting
from pixelplay._play.evaluation import play
from pixelplay._play.input_picture import input_picture, side_by_side
from pixelplay._play.overlay import Overlay
from pixelplay._play.parallel import Progress, on_one_thread
from pixelplay._play.saliency import highlight, saliency
from pixelplay._play.trace import Trace
from pixelplay._play.video import Video
from pixelplay._play.window import Window
from pixelplay._settings.common import GameSettings
from pixelplay._system.devices import choose_device, seeded_rngs
from pixelplay._tensors import Choice, Inputs
from pixelplay._types import Environment, Episode, Step


@dataclass
class Audience:
    """A window, a video and a trace, which last over all the copies of the game."""

    settings: GameSettings
    on_episode: Callable[[Episode], None]
    _: KW_ONLY
    watch: bool
    video: Path | None
    traced: bool
    overlay: bool
    saliency: bool
    show_input: bool

    def __post_init__(self) -> None:
        self.trace = Trace(self.settings.frame_skip)
        self._pictures: list[np.ndarray] = []  # the frames of the step being played
        self.viewer = self._pictures.append if self.watch or self.video else None
        self._outputs: list[Window | Video] = []
        self._closing = contextlib.ExitStack()

    def follow(self, environment: Environment) -> None:
        self._panel = Overlay(environment, self.settings.frame_skip)
        if self._outputs:
            return
        if self.watch:
            self._open(Window(self.settings.env, environment.frames_per_second))
        if self.video:
            self._open(Video(self.video, environment.frames_per_second))

    def _open(self, output: Window | Video) -> None:
        self._outputs.append(self._closing.enter_context(contextlib.closing(output)))

    def see(self, policy: Any, inputs: Inputs, state: Any, choice: Choice, step: Step) -> None:
        frames: Any = self._pictures
        if self.saliency:
            with seeded_rngs(0, inputs.frames.device):  # so that the episode is the same without it
                heat = saliency(policy, inputs, state)
            frames = [highlight(picture, heat, self.settings.crop) for picture in frames]
        if self.show_input:
            seen = input_picture(inputs.frames[0].cpu().numpy(), self.settings.color)
            frames = [side_by_side(picture, seen) for picture in frames]
        if self.overlay:
            self._panel.describe(choice, step)
            frames = map(self._panel.draw, frames)
        for picture, output in itertools.product(frames, self._outputs):
            output.add(picture)
        self._pictures.clear()
        if self.traced:
            self.trace.add(inputs, choice, step)
        for episode in step.episodes:
            self.on_episode(episode)

    def close(self) -> None:
        self._closing.close()


def play_alone(
    policy: Any,
    settings: GameSettings,
    device: torch.device,
    epsilon: float,
    greedy: bool,
    episodes: int,
    seed: list[int],
    progress: Progress,
    audience: Audience | None = None,
) -> list[Episode]:
    policy = plain_copy(policy, choose_device(str(device)))  # a helper has yet to choose it
    viewer = audience.viewer if audience else None

    def on_step(inputs: Inputs, state: Any, choice: Choice, step: Step, _: np.ndarray) -> None:
        progress(1, len(step.episodes))
        if audience:
            audience.see(policy, inputs, state, choice, step)

    with seeded_rngs(seed, device), starting.make(settings, 1, seed, viewer) as games:
        if audience:
            audience.follow(games.environments[0])
        with on_one_thread():
            return play(policy, games, episodes, device, epsilon, greedy, on_step)
