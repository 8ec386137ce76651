"""What `load` gives."""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from pixelplay._agent.game_view import GameView
from pixelplay._compute.acceleration import plain_copy
from pixelplay._errors import UsageError
from pixelplay._games import starting
from pixelplay._paths import writable_file
from pixelplay._play.audience import Audience, play_alone
from pixelplay._play.baselines import FixedPolicy
from pixelplay._play.evaluation import play_at_random, score_summary, shares
from pixelplay._play.export import export_onnx
from pixelplay._play.parallel import play_parts
from pixelplay._play.video import check_video_name
from pixelplay._play.window import WindowClosed
from pixelplay._settings.common import GameSettings, describe_protocol
from pixelplay._settings.fields import recorded
from pixelplay._settings.layers import describe_chosen
from pixelplay._system.console import format_score, plural, say
from pixelplay._system.devices import seeded_rngs
from pixelplay._system.user_code import trust
from pixelplay._tensors import Inputs
from pixelplay._types import Episode

_CPU = torch.device("cpu")
_EXPORT_CHECK_STEPS = 32
_File = str | os.PathLike[str]


def _check_epsilon(epsilon: float) -> None:
    if not 0 <= epsilon <= 1:
        raise UsageError(f"epsilon must be from 0 to 1, not {epsilon}.")


class Agent:
    """A policy and its game. `act` and `values` take one observation of `make_env`."""

    def __init__(
        self, network: Any, settings: Any, step: int = 0, trained: Mapping[str, Any] | None = None
    ) -> None:
        """`trained` has the settings of training, where the game's have been changed since."""
        self.network, self.settings, self.step = network, settings, step
        self._as_trained = vars(settings) if trained is None else trained
        self.reset()

    @classmethod
    def baseline(cls, policy: str, settings: GameSettings) -> "Agent":
        """One that needs no training: `random`, or `noop`, which always takes action 0."""
        trust(settings.env)
        action = {"random": None, "noop": 0}[policy]
        return cls(FixedPolicy(starting.spec(settings), action), settings)

    @property
    def reward_unit(self) -> float:
        """What a value of 1 is worth in the game's rewards, unless those were clipped."""
        is_normalized = self._as_trained.get("normalize_rewards", False)
        unit = self.settings.reward_unit.value if is_normalized else 1.0
        return unit / self._as_trained.get("reward_scale", 1.0)

    @property
    def _device(self) -> torch.device:
        return next(self.network.parameters(), torch.empty(0)).device

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env:
        """The run's game and protocol, with observations as the network gets them."""
        return GameView(self.settings, render_mode)

    def reset(self) -> None:
        """Forget the memory and the option, as at an episode's start."""
        self._state = self.network.initial_state(1)

    @torch.no_grad()
    def act(self, observation: Any, epsilon: float = 0.0, greedy: bool = False) -> Any:
        """What `env.step` takes: an action or, if the agent picks repeats, [action, repeat].

        With probability `epsilon` it is random. `greedy` takes a policy's mode, not a sample.
        """
        _check_epsilon(epsilon)
        choice = self.network.choose(self._inputs(observation), self._state, epsilon, greedy)
        self._state = choice.state
        actions, repeats = choice.arrays()
        return int(actions[0]) if repeats is None else np.array([actions[0], repeats[0]])

    @torch.no_grad()
    def values(self, observation: Any) -> np.ndarray:
        """Q for each action or option, or V []. The memory is read, so ask before `act`."""
        return self.network.values(self._inputs(observation), self._state)[0].cpu().numpy()

    def _inputs(self, observation: Any) -> Inputs:
        spec = self.network.spec
        parts = observation if isinstance(observation, Mapping) else {"frames": observation}
        frames, extras = (torch.as_tensor(parts.get(name, ())) for name in ("frames", "extras"))
        if frames.shape != spec.stack_shape or extras.shape != (spec.num_extras,):
            beside = f" and extras of ({spec.num_extras},)" if spec.num_extras else ""
            raise ValueError(
                f"the agent takes one observation of agent.make_env(), with frames of "
                f"{spec.stack_shape}{beside}, not {tuple(frames.shape)}"
            )
        frames = frames if frames.dtype == torch.uint8 else frames.float()
        return Inputs(frames[None].to(self._device), extras[None].float().to(self._device))

    def play(
        self,
        episodes: int = 10,
        *,
        seed: int = 0,
        epsilon: float | None = None,
        greedy: bool = False,
        watch: bool = False,
        video: _File | None = None,
        overlay: bool = False,
        saliency: bool = False,
        show_input: bool = False,
        trace: _File | None = None,
        num_envs: int = 8,
        cores: int = 1,
    ) -> dict[str, Any] | None:
        """Play as test_agent.py does, print the scores, and return what its --json holds.

        `epsilon` is the run's --eval-epsilon by default. None if no episode was played to its end.
        """
        settings, policy = self.settings, self.network
        for name, count in {"episodes": episodes, "num_envs": num_envs, "cores": cores}.items():
            if not (isinstance(count, Integral) and count >= 1):
                raise UsageError(f"{name} must be a whole number of at least 1, not {count!r}.")
        _check_epsilon(epsilon or 0)
        if epsilon is None:
            epsilon = 0.0 if greedy else getattr(settings, "eval_epsilon", 0.0)
        video_path, trace_path = (
            None if name is None else writable_file(os.fspath(name)) for name in (video, trace)
        )
        shown = watch or bool(video)
        if video_path:
            check_video_name(video_path)
        drawn = {"--overlay": overlay, "--saliency": saliency, "--show-input": show_input}
        for flag, wanted in drawn.items():
            if wanted and not shown:
                raise UsageError(
                    f"{flag} is drawn on the game's picture: add --video FILE or --watch."
                )
        if saliency and not self.network.spec.pixels:
            raise UsageError("--saliency needs a network that looks at pixels.")
        game = describe_chosen(type(settings), vars(settings)).read_as(settings.observation)
        say(f"{settings.env}: {describe_protocol(settings, game.facts)}, epsilon {epsilon:g}")
        for path in filter(None, (video_path, trace_path)):
            path.parent.mkdir(parents=True, exist_ok=True)
        finished: list[Episode] = []

        def announce(episode: Episode) -> None:
            finished.append(episode)
            say(
                f"episode {len(finished)}: score {episode.score:g}, {episode.steps:,} steps, "
                f"{episode.frames:,} frames, {episode.end}"
            )

        # Each copy of the game plays alone, so an episode is the same on any core, recorded or not.
        how = plain_copy(policy, _CPU), settings, self._device, epsilon, greedy
        parts = [
            functools.partial(play_alone, *how, share, [seed, index])
            for index, share in enumerate(shares(episodes, min(episodes, num_envs)))
        ]
        audience = Audience(
            settings, announce, watch=watch, video=video_path, traced=bool(trace_path),
            overlay=overlay, saliency=saliency, show_input=show_input,
        )  # fmt: skip
        if shown or trace_path or min(cores, len(parts)) == 1:
            with contextlib.closing(audience), contextlib.suppress(WindowClosed):
                list(play_parts([functools.partial(each, audience=audience) for each in parts], 1))
        else:
            for episode in itertools.chain.from_iterable(play_parts(parts, cores)):
                announce(episode)

        if trace_path:
            audience.trace.save(trace_path)
        if video_path:
            say(f"video: {video_path}")
        facts = {name: game.facts[name] for name in ("own_protocol", "files") if name in game.facts}
        asked = {"seed": seed, "greedy": greedy, "epsilon": epsilon, "num_envs": num_envs}
        return self._report(finished, asked | facts)

    def _report(self, episodes: list[Episode], how: dict[str, Any]) -> dict[str, Any] | None:
        if not episodes:
            return None
        scores, protocol = score_summary(episodes), recorded(self.settings, GameSettings)
        say(
            f"mean {format_score(scores['mean'])}, std {format_score(scores['std'])} "
            f"over {plural(len(episodes), 'episode')}"
        )
        return {
            "env": protocol.pop("env"),
            "protocol": protocol | how,
            "mean": scores["mean"],
            "std": scores["std"],
            "episodes": [
                {name: getattr(episode, name) for name in ("score", "steps", "frames", "end")}
                for episode in episodes
            ],
        }

    def export(self, file: _File) -> float:
        """Write the network as ONNX, checked on states of its game. Returns the largest error."""
        path = writable_file(os.fspath(file))
        if path.suffix.lower() != ".onnx":
            raise UsageError(f"--export must end in .onnx, not {path.name!r}.")
        network = plain_copy(self.network, _CPU)
        with seeded_rngs(0, _CPU), starting.make(self.settings, 1, 0) as games:
            seen = [
                Inputs.of(each.observation, _CPU)
                for each in play_at_random(games, _EXPORT_CHECK_STEPS)
            ]
            examples = {k: part for k, part in Inputs.cat(seen)._asdict().items() if part.numel()}
            if isinstance(memory := network.initial_state(len(seen)), torch.Tensor):
                examples["memory"] = torch.rand_like(memory) - 0.5
        return export_onnx(network, examples, Path(path), self._normalization())

    def _normalization(self) -> dict[str, str]:
        """For an ONNX file's metadata: what a copy of the game elsewhere must hold still."""
        statistics = self.settings.running_statistics
        found = {
            f"{name}_{moment}": json.dumps(values.tolist())
            for name, pooled in (statistics.pooled() if statistics else {}).items()
            for moment, values in zip(("mean", "var"), pooled[1:], strict=True)
            if name.startswith("observation")
        }
        if found:
            say(
                "The model takes normalised observations. Hold the game's NormalizeObservation "
                f"still at the {' and '.join(found)} in the file's metadata."
            )
        return found
