"""Boxes: a stand-in for Doom that needs no engine and rewards a good choice of repeats."""

import cv2
import numpy as np

from pixelplay.games._base import LUMA, BuiltInGame

COLUMNS, ROWS, BOXES, VIEW = 160, 6, 10, 10
LEFT, RIGHT, PULL, SCORE = range(4)
_BEHIND = VIEW // 2  # columns in view to the agent's left
_FLOOR, _OWN_COLUMN, _WALL, _BOX = range(4)
_COLOURS = np.array([(16, 18, 28), (44, 52, 84), (112, 112, 120), (255, 208, 96)], np.uint8)


class Boxes(BuiltInGame):
    """Walk along a strip, pull each box to the nearest row (0), and score it there.

    Actions: 0 left, 1 right, 2 pull, 3 score. `boxes` maps a column to its box's row.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    frame_limit = 300
    action_names = "left", "right", "pull", "score"

    def __init__(
        self,
        resolution: tuple[int, int] = (84, 84),
        color: bool = False,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(4, resolution, color, render_mode)
        self._size = resolution[1], resolution[0]
        self._palette = _COLOURS if color else (_COLOURS @ LUMA).round().astype(np.uint8)

    def begin(self) -> None:
        self.column, self.score = COLUMNS // 2, 0.0
        self.boxes: dict[int, int] = {}
        for _ in range(BOXES):
            self._place_box()

    def _place_box(self) -> None:
        while (column := int(self.np_random.integers(COLUMNS))) in self.boxes:
            pass
        self.boxes[column] = int(self.np_random.integers(ROWS))

    def _replace_box(self) -> None:
        self._place_box()  # first, so that it lands elsewhere
        del self.boxes[self.column]

    def advance(self, action: int) -> tuple[float, bool]:
        reward, row = -0.0001, self.boxes.get(self.column)
        if action in (LEFT, RIGHT):
            destination = self.column + (1 if action == RIGHT else -1)
            if 0 <= destination < COLUMNS:
                self.column = destination
            else:
                reward -= 0.1
        elif action == SCORE:
            reward += 1 if row == 0 else -1
            if row == 0:
                self._replace_box()
        elif row == 0:
            self._replace_box()
        elif row is not None:
            self.boxes[self.column] = row - 1
        self.score += reward
        return reward, False

    def _view(self) -> np.ndarray:
        """What is in each cell [ROWS, VIEW], with the nearest row at the bottom."""
        cells = np.full((ROWS, VIEW), _FLOOR, np.uint8)
        cells[:, _BEHIND] = _OWN_COLUMN
        for offset, column in enumerate(range(self.column - _BEHIND, self.column - _BEHIND + VIEW)):
            if not 0 <= column < COLUMNS:
                cells[:, offset] = _WALL
            elif column in self.boxes:
                cells[ROWS - 1 - self.boxes[column], offset] = _BOX
        return cells

    def observe(self) -> np.ndarray:
        return cv2.resize(self._palette[self._view()], self._size, interpolation=cv2.INTER_NEAREST)

    def picture(self) -> np.ndarray:
        return _COLOURS[self._view()].repeat(32, axis=0).repeat(32, axis=1)
