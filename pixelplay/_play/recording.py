"""One episode as a small video, for a run's evaluations and for a pack."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pixelplay._games import starting
from pixelplay._play.evaluation import OnStep, play, random_step
from pixelplay._play.video import Video
from pixelplay._settings.common import GameSettings
from pixelplay._system.devices import seeded_rngs


def require_pictures(settings: GameSettings) -> None:
    with (
        seeded_rngs(0, torch.device("cpu")),
        starting.make(settings, 1, 0, lambda _: None) as games,
    ):
        random_step(games)


def record_episode(
    path: Path,
    policy: Any,
    settings: GameSettings,
    seed: int | Sequence[int],
    epsilon: float,
    greedy: bool = False,
    on_step: OnStep | None = None,
) -> None:
    """The file appears only once it is whole."""
    device, partial = next(policy.parameters()).device, path.with_stem("recording")
    path.parent.mkdir(exist_ok=True)
    partial.unlink(missing_ok=True)
    pictures: list[np.ndarray] = []  # which begin to come while the game is being made

    def record(*step: Any) -> None:
        while pictures:
            video.add(pictures.pop(0))
        if on_step:
            on_step(*step)

    try:
        with seeded_rngs(seed, device), starting.make(settings, 1, seed, pictures.append) as games:
            video = Video(partial, games.environments[0].frames_per_second, compact=True)
            with contextlib.closing(video):
                play(policy, games, 1, device, epsilon, greedy, record)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
