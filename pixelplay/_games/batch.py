"""A batch of games above any back end: it stacks the frames, and counts the episodes."""

import dataclasses
from collections.abc import Collection
from typing import Self

import numpy as np

from pixelplay._games.backend import Actions, Backend, Frames
from pixelplay._games.local_backend import LocalBackend
from pixelplay._settings.common import GameSettings
from pixelplay._types import Episode, GameSpec, Observation, Step


class Batch:
    """B environments that step together. One whose episode ends starts the next in that step.

    The arrays that it returns are never written to again, so a rollout may keep them. The extras
    are the game variables of each stacked step, the last actions, one-hot, the last learning reward
    if the script's settings have `last_reward`, and any action mask.
    """

    endless = False  # neither the game nor the user has given its episodes a time limit
    restackable = True  # a step only adds a screen to each stack; a subclass must say so again
    observation: Observation

    def __init__(self, backend: Backend, settings: GameSettings) -> None:
        self._backend, self._settings = backend, settings
        screens, variables, legal, _ = backend.first_frames
        self._variables_end = variables.shape[1] * settings.frame_stack
        self._actions_end = self._variables_end + backend.num_actions * settings.last_actions
        self._shows_reward = bool(getattr(settings, "last_reward", False))
        self.spec = GameSpec(
            screens.shape[1:],
            settings.frame_stack,
            self._actions_end + self._shows_reward + legal.shape[1],
            backend.num_actions,
            masked=legal.size > 0,
            floats=screens.ndim == 4 and screens.dtype != np.uint8,
            input_scale=settings.input_scale,
            zero_padded=settings.stack_padding == "zeros",
        )
        self._shown = self.spec  # what its own stacks follow
        self._begin()

    def __len__(self) -> int:
        return len(self._steps)

    def stop_stacking(self) -> None:
        """Give the newest screens alone from now on, to a caller that stacks them elsewhere."""
        if self._shown is not self.spec:
            raise ValueError("these games already belong to a `TensorGames` or an `Actor`")
        self._shown = dataclasses.replace(self.spec, frame_stack=1)
        stack, extras = self.observation
        self.observation = Observation(stack[:, -self.spec.screen_shape[0] :], extras)

    def _begin(self) -> None:
        self.observation = self._first_observation(slice(None))
        self._scores = self._backend.first_frames.scores.copy()
        self._steps = np.zeros(len(self._scores), np.int64)
        self._sent: Actions | None = None

    def send(
        self,
        actions: np.ndarray,
        repeats: np.ndarray | None = None,
        *,
        episodes_left: np.ndarray | None = None,
        cut: Collection[int] = (),
    ) -> None:
        """Hold actions [B] for `repeats` [B] frames, or else for the frame skip, until `receive`.

        Given `episodes_left` [B], an environment does not restart after its last, and then rests.
        The episodes of those in `cut` are truncated after this step.
        """
        count = len(self)
        if repeats is None:
            repeats = np.full(count, self._settings.frame_skip)
        # Any of these would hang ale-py's threads beyond Ctrl-C's reach.
        chosen, held = actions.tolist(), repeats.tolist()
        if min(chosen) < 0 or max(chosen) >= self.spec.num_actions or min(held) < 1:
            raise ValueError(f"impossible actions {chosen} or repeats {held}")
        if self._sent:
            raise ValueError("a second send must wait for `receive`")
        truncate, restart = np.zeros(count, bool), np.ones(count, bool)
        if cut:
            truncate[list(cut)] = True
        if episodes_left is not None:
            repeats, restart = repeats * (episodes_left > 0), episodes_left > 1
        sent = Actions(actions, repeats, truncate, restart)
        self._backend.send(sent)
        self._sent = sent

    def receive(self) -> Step:
        sent, self._sent = self._sent, None
        if sent is None:
            raise ValueError("no actions were sent")
        outcomes, frames, infos = self._backend.receive()
        rewards = outcomes.rewards * self._settings.reward_scale
        rewards = rewards.clip(-1, 1) if self._settings.reward_clip else rewards
        self.observation = arrived = self._next_observation(frames, sent.actions, rewards)
        playing = sent.repeats > 0
        raw_rewards, self._scores = (frames.scores - self._scores) * playing, frames.scores.copy()
        self._steps += playing

        ended, episodes = outcomes.terminated | outcomes.truncated, []
        for env in ended.nonzero()[0].tolist():
            end = "terminated" if outcomes.terminated[env] else "truncated"
            length = int(self._steps[env]), int(outcomes.episode_frames[env])
            episodes.append(
                Episode(env, float(self._scores[env]), *length, end, infos.get(env, {}))
            )
            self._steps[env] = 0
        if episodes and (restarted := ended & sent.restart).any():
            self.observation = Observation(arrived.stack.copy(), arrived.extras.copy())
            first = self._first_observation(restarted)
            self.observation.stack[restarted], self.observation.extras[restarted] = first
            self._scores[restarted] = self._backend.first_frames.scores[restarted]

        terminal = outcomes.terminated | outcomes.life_lost
        return Step(rewards, raw_rewards, terminal, ended, arrived, self.observation, episodes)

    def step(
        self,
        actions: np.ndarray,
        repeats: np.ndarray | None = None,
        *,
        episodes_left: np.ndarray | None = None,
        cut: Collection[int] = (),
    ) -> Step:
        """`send`, and `receive`."""
        self.send(actions, repeats, episodes_left=episodes_left, cut=cut)
        return self.receive()

    def _first_observation(self, rows: slice | np.ndarray) -> Observation:
        screens, variables, legal, _ = (part[rows] for part in self._backend.first_frames)
        width = self._actions_end - self._variables_end + self._shows_reward
        no_history = np.zeros((len(screens), width), np.float32)
        extras = np.concatenate([*[variables] * self.spec.frame_stack, no_history, legal], axis=1)
        return Observation(first_stacks(screens, self._shown), extras)

    def _next_observation(
        self, frames: Frames, actions: np.ndarray, rewards: np.ndarray
    ) -> Observation:
        """Each history loses its oldest entry, which is its first, and gains the newest."""
        (stack, extras), spec = self.observation, self._shown
        stack = _joined([stack[:, spec.screen_shape[0] :], frames.screens], spec)
        if not spec.num_extras:
            return Observation(stack, extras)
        parts = [extras[:, frames.variables.shape[1] : self._variables_end], frames.variables]
        if self._settings.last_actions:
            older = extras[:, self._variables_end + spec.num_actions : self._actions_end]
            parts += [older, actions[:, None] == np.arange(spec.num_actions)]
        if self._shows_reward:
            parts.append(rewards[:, None])
        return Observation(stack, np.concatenate([*parts, frames.legal], axis=1))

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocalBatch(Batch):
    """One that is played in this process, so that its `environments` can be looked at."""

    def __init__(self, backend: LocalBackend, settings: GameSettings) -> None:
        super().__init__(backend, settings)
        self._local, self.environments = backend, backend.environments
        self.endless = self.environments[0].endless

    @property
    def action_names(self) -> list[str]:
        return [self.environments[0].action_name(each) for each in range(self.spec.num_actions)]

    def reset(self) -> None:
        """Start a new episode in every environment."""
        self._local.reset()
        self._begin()


def first_stacks(screens: np.ndarray, spec: GameSpec) -> np.ndarray:
    """[B, *stack_shape], from the first screens [B, *screen_shape] of episodes."""
    padding = np.zeros_like(screens) if spec.zero_padded else screens
    return _joined([*[padding] * (spec.frame_stack - 1), screens], spec)


def _joined(screens: list[np.ndarray], spec: GameSpec) -> np.ndarray:
    """[B, *stack_shape], in C's order even if the screens are channels-last."""
    stacks: np.ndarray = np.empty((len(screens[0]), *spec.stack_shape), spec.dtype)
    return np.concatenate(screens, axis=1, out=stacks)
