"""One evaluation of a run: on its own game and on held-out ones, with a video if asked for."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelplay._compute.acceleration import plain_copy
from pixelplay._errors import UsageError
from pixelplay._games import starting
from pixelplay._games.batch import Batch
from pixelplay._play.evaluation import play, shares
from pixelplay._play.parallel import Progress, on_one_thread, play_parts
from pixelplay._play.recording import record_episode, require_pictures
from pixelplay._run import media
from pixelplay._run.held_out import held_out_games
from pixelplay._run.learner import Learner
from pixelplay._run.progress import EvaluationProgress
from pixelplay._run.source import Source, is_our_command
from pixelplay._settings.common import TrainingSettings
from pixelplay._system.devices import choose_device, seeded_rngs
from pixelplay._system.machine import own_cores
from pixelplay._system.user_code import names_code
from pixelplay._tensors import Choice, Inputs
from pixelplay._types import Episode, Step

_MOST_EVALUATION_ENVS = 10
# Of those environments. A network rounds differently in a batch of another size, so the groups are
# the same on any number of cores. More of them would slow one core down.
_GROUPS = 2
_CPU = torch.device("cpu")
_MakeGames = Callable[[int, list[int]], Batch]


class Evaluation(NamedTuple):
    episodes: list[Episode]
    taken: Counter[tuple[int, int]]  # the steps with each (action, repeat)
    columns: dict[str, float]  # the learner's own
    held_out: dict[str, list[Episode]]


class _Stopped(Exception):
    pass


def evaluation_envs(settings: TrainingSettings) -> int:
    return min(settings.eval_episodes, _MOST_EVALUATION_ENVS)


class Evaluator:
    def __init__(
        self,
        learner: Learner,
        settings: TrainingSettings,
        source: Source,
        device: torch.device,
        stopping: Callable[[], bool],
    ) -> None:
        """What could not be evaluated is refused now, and not hours into the run."""
        self.learner, self.settings, self.source = learner, settings, source
        self.device, self.stopping = device, stopping
        self.held_out = held_out_games(settings)
        if settings.eval_video and settings.eval_every:
            try:
                require_pictures(settings)
            except UsageError as problem:
                raise UsageError(f"--eval-video: {problem}") from None

    def evaluate(self, seed: list[int], run_dir: Path, step: int) -> Evaluation | None:
        """None if asked to stop. The plain network plays, as it will when tested or loaded."""
        learner, device = self.learner, self.device
        # On the host, from where it can go to a helper.
        policy, was_training = plain_copy(learner.network, _CPU), learner.network.training
        try:
            with seeded_rngs(seed, device):
                learner.network.eval()
                episodes, taken = self._play(policy, learner.make_games, seed)
                evaluation = Evaluation(episodes, taken, learner.probe(), {})
                for name, settings, _ in self.held_out:
                    make_games = functools.partial(starting.make, settings)
                    evaluation.held_out[name], _ = self._play(policy, make_games, seed)
                if self.settings.eval_video:
                    record_episode(
                        media.video_path(run_dir, step),
                        policy.to(device),
                        self.settings,
                        seed,
                        self._epsilon,
                        on_step=self._check_for_stop,
                    )
            return evaluation
        except _Stopped:
            return None
        finally:
            learner.network.train(was_training)

    @property
    def _epsilon(self) -> float:
        return getattr(self.settings, "eval_epsilon", 0.0)

    def _check_for_stop(self, *_: object) -> None:
        if self.stopping():
            raise _Stopped

    def _play(
        self, policy: Any, make_games: _MakeGames, seed: list[int]
    ) -> tuple[list[Episode], Counter[tuple[int, int]]]:
        settings, progress = self.settings, EvaluationProgress(self.settings.eval_episodes)
        quotas = shares(settings.eval_episodes, evaluation_envs(settings))
        groups = [quotas[index::_GROUPS] for index in range(min(_GROUPS, len(quotas)))]
        how = policy, make_games, self.device, self._epsilon, settings.frame_skip
        parts = [
            functools.partial(_play_group, *how, len(group), sum(group), [*seed, index])
            for index, group in enumerate(groups)
        ]

        def on_progress(steps: int, episodes: int) -> None:
            self._check_for_stop()
            progress.add(steps, episodes)

        episodes, taken = zip(*play_parts(parts, self._cores, on_progress), strict=True)
        return [*itertools.chain(*episodes)], sum(taken, Counter())

    @property
    def _cores(self) -> int:
        """Those that training uses, which wait meanwhile.

        A helper imports everything afresh. It would miss what a program has registered or changed
        in memory, and take in edits made since the launch, so a user's code is played here.
        """
        settings = self.settings
        each = (settings.threads or own_cores()) + (settings.game_processes or 0)
        cores = min(own_cores(), each * getattr(settings, "workers", 1))
        games = [settings, *(game.settings for game in self.held_out)]
        is_stock = is_our_command() and not any(names_code(game.env) for game in games)
        return cores if cores > 1 and is_stock and self.source.is_stock_and_unedited() else 1


def _play_group(
    policy: Any,
    make_games: _MakeGames,
    device: torch.device,
    epsilon: float,
    frame_skip: int,
    count: int,
    episodes: int,
    seed: list[int],
    progress: Progress,
) -> tuple[list[Episode], Counter[tuple[int, int]]]:
    taken: Counter[tuple[int, int]] = Counter()

    def on_step(_: Inputs, __: Any, choice: Choice, step: Step, active: np.ndarray) -> None:
        actions, repeats = choice.arrays()
        if repeats is None:
            repeats = np.full(len(active), frame_skip)
        taken.update(zip(actions[active].tolist(), repeats[active].tolist(), strict=True))
        progress(int(active.sum()), len(step.episodes))

    policy = plain_copy(policy, choose_device(str(device)))  # a helper has yet to choose it
    with seeded_rngs(seed, device), make_games(count, seed) as games, on_one_thread():
        return play(policy, games, episodes, device, epsilon, False, on_step), taken
