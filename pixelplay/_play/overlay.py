"""A panel under the game's picture that shows what the agent is doing."""

import math
from collections import deque

import cv2
import numpy as np

from pixelplay._system.console import format_score
from pixelplay._tensors import Choice
from pixelplay._types import Environment, Step

_LEAST_WIDTH = 320  # for the text; a narrower picture is enlarged by a whole factor
_LINE, _MARGIN, _TIMELINE = 18, 6, 14  # in pixels
_BACKGROUND, _INK = (24, 26, 32), (235, 235, 235)
_OPTION_COLOURS = np.array(
    [
        (86, 180, 233), (230, 159, 0), (0, 158, 115), (204, 121, 167),
        (240, 228, 66), (0, 114, 178), (213, 94, 0), (200, 200, 200),
    ],
    np.uint8,
)  # fmt: skip


class Overlay:
    """Give it each step of one environment, and then that step's frames."""

    def __init__(self, environment: Environment, frame_skip: int) -> None:
        self._environment, self._frame_skip = environment, frame_skip
        self._score, self._episode_over = 0.0, False
        self._options: deque[int] = deque(maxlen=2048)  # of the latest frames
        self._option: int | None = None
        self._lines: list[tuple[str, str]] = []

    def describe(self, choice: Choice, step: Step) -> None:
        if self._episode_over:
            self._score = 0.0
            self._options.clear()
        self._score += float(step.raw_rewards[0])
        for episode in step.episodes:
            self._score = episode.score
        self._episode_over = bool(step.ended[0])
        score, value = float(format_score(self._score)), float(choice.values[0])
        repeat = self._frame_skip if choice.repeats is None else int(choice.repeats[0])
        options = (choice.details or {}).get("options")
        self._option = None if options is None else int(options[0])
        self._lines = [
            (f"score {score:g}", "" if math.isnan(value) else f"value {value:.2f}"),
            (self._environment.action_name(int(choice.actions[0])), f"repeat {repeat}"),
        ]
        if self._option is not None:
            self._lines.append((f"option {self._option}", ""))

    def draw(self, picture: np.ndarray) -> np.ndarray:
        """RGB [H, W, 3] -> a larger one, with the panel below."""
        zoom = -(-_LEAST_WIDTH // picture.shape[1])
        picture = picture.repeat(zoom, axis=0).repeat(zoom, axis=1)
        width, has_options = picture.shape[1], self._option is not None
        height = _LINE * len(self._lines) + 2 * _MARGIN + _TIMELINE * has_options
        panel = np.full((height, width, 3), _BACKGROUND, np.uint8)
        for row, texts in enumerate(self._lines, 1):
            ink = _INK
            if self._option is not None and row == len(self._lines):  # the timeline's key
                ink = _OPTION_COLOURS[self._option % len(_OPTION_COLOURS)].tolist()
            for x, text in zip((_MARGIN, width - 100), texts, strict=True):
                where = x, _LINE * row
                cv2.putText(panel, text, where, cv2.FONT_HERSHEY_SIMPLEX, 0.45, ink, 1, cv2.LINE_AA)
        if self._option is not None:
            self._options.append(self._option)
            colours = _OPTION_COLOURS[np.array(self._options)[-width:] % len(_OPTION_COLOURS)]
            panel[-_TIMELINE:, width - len(colours) :] = colours  # the present is at the right
        return np.concatenate([picture, panel])
