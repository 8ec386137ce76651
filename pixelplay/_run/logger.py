"""What a run tells: its log files and its console. Under torchrun only rank 0 keeps one."""

import time
from pathlib import Path
from typing import Any

import torch

from pixelplay._compute import kernels
from pixelplay._compute.acceleration import uses_bfloat16
from pixelplay._compute.schedules import crossed, learning_rate
from pixelplay._play.evaluation import score_summary
from pixelplay._play.input_picture import input_picture
from pixelplay._run import plasticity
from pixelplay._run.evaluating import Evaluation
from pixelplay._run.learner import Learner
from pixelplay._run.logs import Logs
from pixelplay._run.metrics import Metrics, info_means
from pixelplay._run.progress import Progress
from pixelplay._run.store import Counts
from pixelplay._run.wandb_logger import WandbLogger
from pixelplay._settings.common import TrainingSettings, describe_protocol
from pixelplay._system import ranks
from pixelplay._system.console import format_score, plural, say, warn
from pixelplay._tensors import Inputs
from pixelplay._types import Episode

_LONG_CPU_RUN = 1_000_000
_STEPS_BETWEEN_LOOKS, _MOST_LOOKS = 20_000, 500  # at the network's input and its units


def describe_game(settings: TrainingSettings, facts: dict[str, Any]) -> None:
    hashes = "".join(f", {name} {digest[:8]}" for name, digest in facts.get("files", {}).items())
    say(f"protocol:   {describe_protocol(settings, facts)}{hashes}")
    if "sees" in facts:
        say(f"sees:       {facts['sees']}")
    if "scored_beneath" in facts:
        say(f"scores:     the rewards beneath {facts['scored_beneath']}")
    elif settings.wrapper:
        say("scores:     the rewards beneath --wrapper")
    if left_out := facts.get("left_out"):
        warn(f"the network does not see these parts of the observation: {', '.join(left_out)}.")


def introduce(
    script: str,
    settings: TrainingSettings,
    facts: dict[str, Any],
    device: torch.device,
    path: Path,
    resumed: int | None,
) -> None:
    details = [str(device)]
    if device.type == "cpu":
        details += [f"threads {torch.get_num_threads()}", kernels.describe()]
    if uses_bfloat16(settings.precision, device):
        details += ["bfloat16"]
    if settings.game_processes:
        details += [f"game processes {settings.game_processes}"]
    if ranks.count() > 1:
        details += [f"{ranks.count()} ranks"]
    say(f"{script} on {settings.env}, seed {settings.seed}")
    say(f"preset:     {settings.preset or 'none (the classic settings)'}")
    describe_game(settings, facts)
    say(f"device:     {', '.join(details)}")
    say(f"run folder: {path}")
    if resumed is not None:
        say(f"Resuming from step {resumed:,}.")
    elif not settings.preset and device.type == "cpu" and settings.steps >= _LONG_CPU_RUN:
        say("The classic settings take days on a CPU. --preset fast learns in minutes.")


def _described(scores: dict[str, Any]) -> str:
    return (
        f"mean {format_score(scores['mean'])} over {plural(scores['episodes'], 'episode')} "
        f"(from {scores['min']:g} to {scores['max']:g})"
    )


class Logger:
    def __init__(
        self,
        path: Path,
        settings: TrainingSettings,
        learner: Learner,
        metrics: Metrics,
        recent: plasticity.RecentStates,
        counts: Counts,
        wandb_logger: WandbLogger | None,
    ) -> None:
        """Opens the logs at a checkpoint's `counts`."""
        step, self._window_episodes, seconds = counts
        self._settings, self._learner, self._metrics = settings, learner, metrics
        self._logs = Logs(path, learner.columns, step, seconds, wandb_logger)
        self._progress = Progress(step, settings.steps)
        self._window_started = time.monotonic()
        self._zero_time = self._window_started - self._logs.opening_seconds
        self._window_step = step
        self._recent, self._color = recent, settings.color
        self._looked_at: int | None = None

    @property
    def seconds(self) -> float:
        """Wall time over all launches, less the stretches that were lost."""
        return time.monotonic() - self._zero_time

    @property
    def evaluated_step(self) -> int | None:
        return self._logs.evaluations.last_step

    def _stamp(self, step: int) -> dict[str, Any]:
        return {"step": step, "seconds": round(self.seconds, 3)}

    def episode(self, step: int, episode: Episode, columns: dict[str, float], worker: int) -> None:
        self._metrics.add_episode(episode)
        self._progress.add_score(episode.score)
        row = episode._asdict()
        del row["env"], row["info"]
        row = self._stamp(step) | {"worker": worker} | row | columns
        # The game's names give way to ours.
        info = {f"info_{k}" if k.lower() in row else k: v for k, v in episode.info.items()}
        self._logs.episodes.write(row | info)

    def progress(self, step: int, episodes: int, final: bool = False) -> None:
        """Write a row of progress.csv, if one is due."""
        self._progress.move_to(step)
        if every := self._settings.log_every_episodes:
            due = crossed(self._window_episodes, episodes, every)
        else:
            due = crossed(self._window_step, step, self._settings.log_every)
        if not (due or final) or step == self._window_step:
            return
        now = time.monotonic()
        speed = (step - self._window_step) / max(now - self._window_started, 1e-9)
        self._window_step, self._window_episodes, self._window_started = step, episodes, now
        row = self._stamp(step) | {"steps_per_second": round(speed, 2), "episodes": episodes}
        row |= {"lr": learning_rate(self._settings, step)}
        if self._settings.normalize_rewards:
            row["reward_unit"] = self._settings.reward_unit.value
        row |= self._learner.schedules() | self._metrics.close_window()
        if self._recent.states and (final or self._is_time_to_look(step)):
            row |= self._look_inside(step)
        self._logs.write_progress(row)
        if self._learner.watch:
            self._learner.watch(row)
        self._progress.report(step, speed)

    def evaluation(self, step: int, evaluation: Evaluation) -> dict[str, Any]:
        """Record it, and return its row."""
        stamp, episodes = self._stamp(step), evaluation.episodes
        row = stamp | score_summary(episodes) | evaluation.columns | info_means(episodes)
        held_out = [
            stamp | {"env": name} | score_summary(played)
            for name, played in evaluation.held_out.items()
        ]
        self._logs.write_held_out(held_out)
        self._logs.write_evaluation(row, evaluation.taken)
        say(f"evaluation at step {step:,}: {_described(row)}")
        for each in held_out:
            say(f"  on {each['env']}: {_described(each)}")
        return row

    def image(self, name: str, step: int, image: Any) -> None:
        self._logs.write_image(name, step, image)

    def _is_time_to_look(self, step: int) -> bool:
        if self._looked_at is None or step >= self._settings.steps:
            return True
        interval = max(_STEPS_BETWEEN_LOOKS, self._settings.steps // _MOST_LOOKS)
        return crossed(self._looked_at, step, interval)

    def _look_inside(self, step: int) -> dict[str, float]:
        """Draw the network's newest input, and measure its plasticity."""
        states, network = self._recent.states, self._learner.network
        self._looked_at = step
        self.image("input", step, input_picture(states[-1].frames[0].cpu().numpy(), self._color))
        device = next(network.parameters()).device
        return plasticity.measure(network, Inputs.cat(list(states)), device)

    def leave_out(self, seconds: float) -> None:
        """Time spent evaluating: steps/s is training's alone."""
        self._window_started += seconds

    def close(self) -> None:
        self._progress.close()
        self._logs.close()
