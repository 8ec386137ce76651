"""Small games shaped as people really write them, used as `--env awkward_games.py:NAME`.

In all, a block is on the left or the right and naming its side scores 1, for 20 steps: 20 is
perfect and 10 is chance.
"""

import random
import sys

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

_DRAWN_AT_IMPORT = np.random.rand()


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


class Edge(Sides):
    """The cue is in the picture's last two rows."""

    observation_space = spaces.Box(0, 255, (84, 84), np.uint8)

    def observe(self):
        screen = np.full((84, 84), 40, np.uint8)
        screen[-2:, 42 * self.side : 42 * self.side + 42] = 250
        return screen


class Dark(Sides):
    """Its renderer is off."""

    def observe(self):
        return np.zeros((48, 48), np.uint8)


class DarkBesideNumbers(Goal):
    def observe(self):
        return super().observe() | {"image": np.zeros((48, 48), np.uint8)}


class NoMetadata(FloatRender):
    metadata = None


class OldMetadata(FloatRender):
    metadata = {"video.frames_per_second": 60}  # noqa: RUF012


class GlobalRandom(Vector):
    """It ignores its seed, and draws from every stream that `reset` does not seed."""

    def reset(self, *, seed=None, options=None):
        return super().reset()

    def pay(self, action):
        return (
            _DRAWN_AT_IMPORT
            + random.random()
            + np.random.rand()
            + self.action_space.sample()
            + super().pay(action)
        )


class MaskMethod(Vector):
    """It gives its mask as sb3-contrib asks. One of the last two actions is illegal."""

    action_space = spaces.Discrete(4)

    def action_masks(self):
        return [True, True, self.side == 0, self.side == 1]

    def pay(self, action):
        assert self.action_masks()[action], "an illegal action"
        return super().pay(action)


def wrapped_mask_method():
    return wrappers.TimeLimit(wrappers.RecordEpisodeStatistics(MaskMethod()), 15)


def fewer_actions():
    return wrappers.TransformAction(MaskMethod(), lambda action: 1 - action, spaces.Discrete(2))


class MaskProperty(Masked):
    def info(self):
        return {}

    @property
    def action_masks(self):
        return np.array([True, True, False])


class Sparkling(FloatRender):
    def pay(self, action):
        return random.random()

    def render(self):
        return super().render() * random.random()


class MaskAfterReset(Masked):
    def info(self):
        return super().info() if self.time else {}

    def pay(self, action):
        return super().pay(action) if self.time else 0.0


class Steady(Vector):
    """Every episode scores 60, whatever is done."""

    def pay(self, action):
        return 3.0


class Priced(Vector):
    def __init__(self, price=1.0):
        self.price = price

    def pay(self, action):
        return self.price


class _EpisodicLife(gymnasium.Wrapper):
    """As Atari's usual wrapper: it ends an episode at each life, and resets after the last."""

    over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (self.unwrapped.observe(), {})

    def step(self, action):
        observation, reward, self.over, _, info = self.env.step(action)
        return observation, reward, self.unwrapped.time % 5 == 0, False, info


class _EndsEarly(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, _, info = self.env.step(action)
        return observation, reward, self.unwrapped.time == 10, False, info


class RecordedInside(Vector):
    def info(self):
        return {"episode": {"r": 60.0, "l": 20}} if self.time == 20 else {}


def normalised_rewards():
    return wrappers.NormalizeReward(Steady())


def recorded_above_normalising():
    return wrappers.RecordEpisodeStatistics(wrappers.ClipReward(normalised_rewards(), -1, 1))


def clipped():
    return wrappers.ClipReward(wrappers.RecordEpisodeStatistics(Steady()), -1, 1)


def clipped_lives():
    return _EpisodicLife(clipped())


def ended_early():
    return _EndsEarly(clipped())


class Gauge(Sides):
    """One reading lasts for the episode, so fresh running statistics make every reading zero."""

    observation_space = spaces.Box(0, 1000, (1,), np.float32)

    def observe(self):
        self.cue = self.cue if self.time else self.side
        return np.array([300 + 400 * self.cue], np.float32)

    def pay(self, action):
        return float(action == self.cue)


def normalised_observations():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(Gauge()))


class Treadmill(Vector):
    """It has no time limit, charges for each step, and ends at `length`."""

    length = 10**9

    def pay(self, action):
        return -1.0

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, self.time == self.length, False, {}


class LongWalk(Treadmill):
    length = 5500

    def observe(self):
        return np.array([self.time / self.length, 0], "f")


class Drift(LongWalk):
    length = 10**6


class RarePay(Treadmill):
    length = 11_000

    def pay(self, action):
        return float(self.time % 5400 == 0)


def small_pay():
    return wrappers.TransformReward(Vector(), lambda reward: reward / 1024)


def large_pay():
    return wrappers.TransformReward(Vector(), lambda reward: reward * 1024)


class LongRecall(Sides):
    """The cue shows in the first step only, and is asked for 12 steps later. 0 is chance."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def observe(self):
        return np.array([(2 * self.side - 1) * (self.time == 0), self.time == 12], np.float32)

    def step(self, action):
        self.time += 1
        asked = self.time == 13
        return self.observe(), (2.0 * (action == self.side) - 1) * asked, asked, False, {}


class Corridor(gymnasium.Env):
    """The first of four buttons moves right. The fifth cell pays 0.1 and ends the episode."""

    action_space = spaces.MultiBinary(4)
    observation_space = spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.cell = 0
        return self.cell, {}

    def step(self, action):
        self.time, self.cell = self.time + 1, max(0, self.cell + (1 if action[0] else -1))
        arrived = self.cell == 4
        return self.cell, 0.1 * arrived, arrived, self.time == 100, {}


class LatePay(Vector):
    """Each copy pays nothing for its first 50 steps."""

    def pay(self, action):
        return float(self.played >= 50)


class Instruments(Sides):
    """The cue is a tenth wide, beside noise in the thousands and a constant."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def observe(self):
        return np.array([5 + self.side / 10, self.np_random.uniform(0, 5000), 7], np.float32)


class Dial(Sides):
    observation_space = Gauge.observation_space

    def observe(self):
        return np.array([self.side], np.float32)
