"""Small games shaped as people really write them, used as `--env awkward_games.py:NAME`.

In all, a block is on the left or the right and naming its side scores 1, for 20 steps: 20 is
perfect and 10 is chance.
"""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces


class Sides(gymnasium.Env):
    """The plain game."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 255, (48, 48), np.uint8)
    played = 0

    def observe(self):
        screen = np.zeros((48, 48), np.uint8)
        screen[16:32, 4 + 24 * self.side : 20 + 24 * self.side] = 255
        return screen

    def info(self):
        return {}

    def pay(self, action):
        return float(action == self.side)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.side = 0, int(self.np_random.integers(2))
        return self.observe(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.played += 1
        self.time, self.side = self.time + 1, int(self.np_random.integers(2))
        return self.observe(), reward, self.time == 20, False, self.info()


def stacked():
    return gymnasium.wrappers.FrameStackObservation(Sides(), 4)


class Planes(Sides):
    observation_space = spaces.Box(0, 1, (10, 10, 4), bool)

    def observe(self):
        planes = np.zeros((10, 10, 4), bool)
        planes[5, 2 + 5 * self.side, 3] = True
        return planes


class WideBounds(Sides):
    observation_space = spaces.Box(np.finfo("f").min, np.finfo("f").max, (48, 48, 1))

    def observe(self):
        return (super().observe()[..., None] / 255).astype("f")


class Sentence(gymnasium.Space):
    def contains(self, x):
        return isinstance(x, str)


class Goal(Sides):
    """When `swap` is 1 the other side pays, so both parts are needed."""

    observation_space = spaces.Dict(
        image=Sides.observation_space, swap=spaces.Discrete(2), mission=Sentence()
    )

    def observe(self):
        self.swap = int(self.np_random.integers(2))
        return {"image": super().observe(), "swap": self.swap, "mission": "name the side"}

    def pay(self, action):
        return float(action == self.side ^ self.swap)


class Masked(Sides):
    action_space = spaces.Discrete(3)

    def info(self):
        return {"action_mask": np.array([1, 1, 0], np.int8), "is_success": self.time == 20}

    def pay(self, action):
        assert action != 2, "an illegal action"
        return super().pay(action)


class Buttons(Sides):
    action_space = spaces.MultiDiscrete([2, 3])

    def pay(self, action):
        return super().pay(action[0])


class ArrayReward(Sides):
    def pay(self, action):
        return np.array([super().pay(action)])


class NanReward(Sides):
    def pay(self, action):
        return float("nan") if self.played == 15 else super().pay(action)


class Quits(Sides):
    def pay(self, action):
        return sys.exit(0) if self.played == 90 else super().pay(action)


class FloatRender(Sides):
    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return np.dstack([self.observe() / 255] * 3)


class OnePerProcess(Sides):
    alive = False

    def __init__(self):
        if OnePerProcess.alive:
            raise RuntimeError("only one emulator may exist in a process")
        OnePerProcess.alive = True

    def close(self):
        OnePerProcess.alive = False


class Windowed(Sides):
    """Needs SDL_VIDEODRIVER=dummy. Closing one copy frees the surface of every other."""

    observation_space = spaces.Box(0, 255, (48, 48, 3), np.uint8)

    def __init__(self):
        import pygame

        self.pygame = pygame
        pygame.init()
        self.surface = pygame.display.set_mode((48, 48))

    def observe(self):
        self.pygame.surfarray.blit_array(self.surface, np.dstack([super().observe()] * 3))
        return self.pygame.surfarray.array3d(self.surface)

    def close(self):
        self.pygame.quit()


def wrapped_limit():
    return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("MountainCar-v0"))


class Shifting(Sides):
    """Four actions, of which two are legal, another two at each step. The even one is the left."""

    action_space = spaces.Discrete(4)

    def info(self):
        self.mask = np.repeat(np.eye(2, dtype=bool)[self.np_random.integers(2)], 2)
        return {"action_mask": self.mask, "is_success": self.time == 20, "score": 7, "note": "text"}

    def pay(self, action):
        assert self.mask[action], "an illegal action"
        return super().pay(action % 2)


class Switches(Sides):
    action_space = spaces.MultiBinary(3)

    def pay(self, action):
        assert action in self.action_space
        return super().pay(action[2])


class TooManySwitches(Sides):
    action_space = spaces.MultiBinary(11)


class Vector(Sides):
    observation_space = spaces.Box(0, 1, (2,))

    def observe(self):
        return np.eye(2, dtype="f")[self.side]


class NanObservation(Vector):
    def observe(self):
        return super().observe() * (np.nan if self.played == 15 else 1)


class Shrinks(Vector):
    def observe(self):
        return super().observe()[: 1 if self.played == 15 else 2]


class NoLegalAction(Sides):
    def info(self):
        return {"action_mask": np.full(2, self.played != 15)}


class FourValues(Sides):
    def step(self, action):
        observation, reward, over, _, info = super().step(action)
        return observation, reward, over, info


class NoRender(FloatRender):
    def render(self):
        return None


def atari():
    return gymnasium.make("ale_py:ALE/Pong-v5")
