"""A live window that shows frames at the game's real speed."""

import os

import numpy as np

from pixelplay._errors import UsageError, native_stderr_hidden

_SIDE = 640  # frames are enlarged by a whole factor towards this


class WindowClosed(Exception):
    """The viewer has seen enough."""


class Window:
    def __init__(self, title: str, frames_per_second: float) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        import pygame  # late, because loading SDL is slow and most runs never need it

        self._pygame, self._rate = pygame, frames_per_second
        try:
            with native_stderr_hidden():
                pygame.display.init()
            # With no display SDL quietly picks a driver that shows nothing.
            unseen = pygame.display.get_driver() in ("offscreen", "dummy")
        except pygame.error:
            unseen = True
        if unseen and not (os.environ.get("SDL_VIDEODRIVER") and pygame.display.get_init()):
            raise UsageError(
                "there is no display to open a window on. Record the agent instead: "
                "test_agent.py RUN --video agent.mp4"
            )
        pygame.display.set_caption(title)
        self._clock = pygame.time.Clock()

    def add(self, picture: np.ndarray) -> None:
        """Show the game's next frame, RGB [H, W, 3]."""
        pygame = self._pygame
        height, width = picture.shape[:2]
        zoom = max(1, _SIDE // max(height, width))
        screen = pygame.display.get_surface() or pygame.display.set_mode(
            (width * zoom, height * zoom)
        )
        surface = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        screen.blit(pygame.transform.scale(surface, screen.get_size()), (0, 0))
        pygame.display.flip()
        for event in pygame.event.get():
            escape = event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
            if escape or event.type == pygame.QUIT:
                raise WindowClosed
        self._clock.tick(self._rate)

    def close(self) -> None:
        self._pygame.display.quit()
