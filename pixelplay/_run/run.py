"""The life of a training run: starting or resuming, then logging, evaluating, saving, stopping."""

import contextlib
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pixelplay._compute.devices import choose_device
from pixelplay._compute.schedules import crossed, learning_rate
from pixelplay._errors import Interrupted, RunError, UsageError
from pixelplay._games.base import Episode, Observation, Step
from pixelplay._play.evaluation import Decision, play, score_summary
from pixelplay._run import folder
from pixelplay._run.checkpoints import Checkpoints, read_weights
from pixelplay._run.console import Progress, describe_protocol, plural, say, warn
from pixelplay._run.logs import Columns, Logs
from pixelplay._run.metrics import DivergedError, Metrics
from pixelplay._run.replay_chunks import SlotLog
from pixelplay._run.stopping import StopRequests
from pixelplay._run.weights import pack_weights, unpack_weights
from pixelplay._settings.common import GameSettings, TrainingSettings
from pixelplay._settings.fields import declared, recorded
from pixelplay._settings.files import as_yaml, read_settings

_STREAMS = ("games", "agent", "evaluation", "held-out")
_MOST_EVALUATION_ENVS = 10
_LONG_CPU_RUN = 1_000_000


@dataclass(kw_only=True)
class Learner:
    """What a script hands to its `Run`."""

    network: Any  # from `models.build`
    make_games: Callable[[int, list[int]], Any]  # (count, seed) -> a batch, for evaluation
    # The rest of a checkpoint: NumPy generators, and objects with `state_dict`.
    state: dict[str, Any] = field(default_factory=dict)
    target: Any = None  # a target network: saved too, and equal to the network at the start
    replay: SlotLog | None = None
    columns: Columns = field(default_factory=Columns)
    schedules: Callable[[], dict[str, float]] = dict  # more values for a row of progress.csv
    probe: Callable[[], dict[str, float]] = dict  # more values for a row of evaluations.csv
    watch: Callable[[dict[str, Any]], None] | None = None  # is shown each row of progress.csv

    def copy_to_target(self) -> None:
        if self.target is not None:
            self.target.load_state_dict(self.network.state_dict())

    @property
    def parts(self) -> dict[str, Any]:
        return self.state if self.target is None else self.state | {"target": self.target}


class _EvaluationStopped(Exception):
    pass


class Run:
    """A script's loop is `with run.start(learner): while run.keeps_going(): ...`.

    In the loop it adds to `step`, calls `log_episode` and gives its losses to `metrics`.
    """

    def __init__(self, script: str, settings: TrainingSettings) -> None:
        self.script, self.settings = script, settings
        self.device = choose_device(settings.device)
        self.metrics = Metrics()
        self.step = self.episodes = 0
        self.resumed = settings.resume is not None and settings.checkpoint is None
        self._path = Path(settings.run_dir).expanduser() if settings.run_dir else None
        self._meta: dict[str, Any] = {}
        self._saved_step: int | None = None
        self._seconds_before = 0.0
        self._stop = StopRequests(settings.max_minutes)
        if self._path and self.resumed:
            self._meta = folder.read_meta(self._path)
            self.step, self.episodes = self._meta["step"], self._meta["episodes"]
        elif self._path:
            folder.require_vacant(self._path)
        self._launch_step = self.step

    @property
    def already_finished(self) -> bool:
        return self._meta.get("finished", False) and self._budget_spent

    @property
    def _budget_spent(self) -> bool:
        episodes = self.settings.episodes
        return self.step >= self.settings.steps or bool(episodes and self.episodes >= episodes)

    @property
    def stop_requested(self) -> bool:
        return self._stop.requested

    @property
    def next_due_step(self) -> int:
        """The next step at which `keeps_going` evaluates, saves or ends the run."""
        settings = self.settings
        intervals = filter(None, (settings.eval_every, settings.save_every, settings.keep_every))
        return min([settings.steps, *((self.step // every + 1) * every for every in intervals)])

    @property
    def lr(self) -> float:
        return learning_rate(self.settings, self.step)

    @property
    def seconds(self) -> float:
        """Wall time over all launches, less the stretches that were lost."""
        return self._seconds_before + time.monotonic() - self._started

    def seed(self, stream: str, step: int | None = None) -> list[int]:
        """Seeds unrelated between streams, and between launches, so a resume plays new games."""
        assert self.settings.seed is not None
        at = self._launch_step if step is None else step
        return [self.settings.seed, 1 + _STREAMS.index(stream), at]

    @contextlib.contextmanager
    def start(self, learner: Learner) -> Iterator[None]:
        """Open the run folder, restore `learner` if resuming, and save however the block ends."""
        self._learner = learner
        settings = self.settings
        if settings.resume and settings.checkpoint:
            source = Path(settings.resume)
            unpack_weights(learner.network, read_weights(source, settings.checkpoint, warn))
            learner.copy_to_target()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._stop)
            try:
                self._open(stack)
            except OSError as error:
                where = error.filename or self._path
                raise UsageError(
                    f"cannot write {where}: {error.strerror}. Choose another --run-dir."
                ) from None
            try:
                if self._saved_step is None:
                    self._save()
                yield
                self._end()
            except DivergedError as error:
                raise RunError(
                    f"training diverged by step {self.step:,}: {error}. The last good checkpoint, "
                    f"of step {self._saved_step or 0:,}, is kept. Resume with a lower --lr."
                ) from None
            except BaseException as error:
                self._save_after_error()
                if isinstance(error, OSError) and error.errno:
                    raise RunError(
                        f"{error}. The checkpoint of step {self._saved_step or 0:,} is whole; "
                        f"once that is mended, carry on with {self._resume_flag}"
                    ) from None
                raise

    def _open(self, stack: contextlib.ExitStack) -> None:
        path = self._path = self._path or folder.make_default_folder(self.script, self.settings.env)
        path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(folder.locked(path))
        self._checkpoints = Checkpoints(path, self._learner.replay)
        launch = folder.provenance(self.device)
        if self.resumed:
            self._meta = folder.read_meta(path)
            changed = self._changed_settings(path)
            self._restore(reseeded="seed" in changed)
            if self._learner.replay and (
                stale := sorted(changed.keys() & declared(GameSettings).keys() - {"env"})
            ):
                warn(f"the replay still holds steps played with the old {', '.join(stale)}.")
            if "env" in changed:
                warn(f"taking {self.settings.env} to be the run's game, {changed['env']['from']}.")
            self._meta["resumes"].append({"step": self.step, "changed": changed, **launch})
        else:
            folder.require_vacant(path)  # again, now that no other job can be starting here
            self._meta = {"format": folder.FORMAT, "script": self.script, **launch, "resumes": []}
        self._write_meta(finished=False)
        folder.write_atomically(path / folder.CONFIG, as_yaml(self.settings).encode())
        self._logs = Logs(path, self._learner.columns, self.step, self._seconds_before)
        stack.callback(self._logs.close)
        self._introduce()
        self._progress = Progress(self.step, self.settings.steps)
        stack.callback(self._progress.close)
        self._started = self._window_started = time.monotonic()
        self._checked_step = self._window_step = self.step

    def _changed_settings(self, path: Path) -> dict[str, Any]:
        kind = type(self.settings)
        before = recorded(kind(**read_settings(path / folder.CONFIG, kind)))
        return {
            name: {"from": before[name], "to": value}
            for name, value in recorded(self.settings).items()
            if value != before[name]
        }

    def _restore(self, reseeded: bool) -> None:
        saved = self._checkpoints.load(warn)
        if saved is None:
            if self.step:
                raise UsageError(f"{self._path} has lost its checkpoints, so it cannot resume.")
            return
        weights, state = saved
        unpack_weights(self._learner.network, weights)
        self.step = self._saved_step = weights["step"]
        self.episodes, self._seconds_before = state["episodes"], state["seconds"]
        self._learner.copy_to_target()  # for a run that had none until now
        for name, part in self._learner.parts.items():
            if name not in state["learner"]:
                continue  # such as the stream of a worker that is new in this launch
            if not isinstance(part, np.random.Generator):
                part.load_state_dict(state["learner"][name])
            elif not reseeded:
                part.bit_generator.state = state["learner"][name]

    def _introduce(self) -> None:
        settings = self.settings
        threads = f", threads {torch.get_num_threads()}" if self.device.type == "cpu" else ""
        say(f"{self.script} on {settings.env}, seed {settings.seed}")
        say(f"preset:     {settings.preset or 'none (the classic settings)'}")
        say(f"protocol:   {describe_protocol(settings)}")
        say(f"device:     {self.device}{threads}")
        say(f"run folder: {self._path}")
        if self.resumed:
            say(f"Resuming from step {self.step:,}.")
        elif not settings.preset and self.device.type == "cpu" and settings.steps >= _LONG_CPU_RUN:
            say("The classic settings take days on a CPU. --preset fast learns in minutes.")

    def log_episode(self, episode: Episode, columns: dict[str, float], worker: int = 0) -> None:
        self.episodes += 1
        self.metrics.add_episode(episode)
        self._progress.add_score(episode.score)
        row = episode._asdict()
        del row["env"]
        self._logs.episodes.write(self._stamp() | {"worker": worker} | row | columns)

    def keeps_going(self) -> bool:
        """Do whatever the steps since the last call made due. Call it between updates."""
        settings, before = self.settings, self._checked_step
        self._checked_step = self.step
        self.log_if_due()
        if crossed(before, self.step, settings.eval_every):
            self._evaluate()
        if crossed(before, self.step, settings.save_every):
            self._save()
        if crossed(before, self.step, settings.keep_every):
            self._save()  # so that kept weights are never from a stretch that a resume drops
            self._checkpoints.keep(self._weights())
        return not (self._budget_spent or self._stop.requested)

    def log_if_due(self) -> None:
        self._progress.move_to(self.step)
        if crossed(self._window_step, self.step, self.settings.log_every):
            self._log_progress()

    def _stamp(self) -> dict[str, Any]:
        return {"step": self.step, "seconds": round(self.seconds, 3)}

    def _log_progress(self) -> None:
        if self.step == self._window_step:
            return
        now = time.monotonic()
        speed = (self.step - self._window_step) / max(now - self._window_started, 1e-9)
        self._window_step, self._window_started = self.step, now
        row = {"steps_per_second": round(speed, 2), "lr": self.lr, "episodes": self.episodes}
        row |= self._stamp() | self._learner.schedules() | self.metrics.close_window()
        self._logs.write_progress(row)
        if self._learner.watch:
            self._learner.watch(row)
        self._progress.report(self.step, speed)

    def _evaluate(self) -> None:
        taken: Counter[tuple[int, int]] = Counter()  # by action and repeat

        def on_step(_: Observation, decision: Decision, __: Step, active: np.ndarray) -> None:
            if self._stop.requested:
                raise _EvaluationStopped
            repeats = decision.repeats
            if repeats is None:
                repeats = np.full(len(active), self.settings.frame_skip)
            taken.update(
                zip(decision.actions[active].tolist(), repeats[active].tolist(), strict=True)
            )

        if self._stop.requested or self._logs.evaluations.last_step == self.step:
            return
        weights, learner, began = self._weights(), self._learner, time.monotonic()
        count, seed = self.settings.eval_episodes, self.seed("evaluation", self.step)
        epsilon = getattr(self.settings, "eval_epsilon", 0.0)
        try:
            with learner.make_games(min(count, _MOST_EVALUATION_ENVS), seed) as games:
                rng = np.random.default_rng(seed)
                episodes = play(learner.network, games, count, rng, epsilon, on_step=on_step)
        except _EvaluationStopped:
            return
        finally:
            self._window_started += time.monotonic() - began  # steps/s is training's alone
        scores = score_summary(episodes)
        self._logs.write_evaluation(self._stamp() | scores | learner.probe(), taken)
        say(
            f"evaluation at step {self.step:,}: mean {scores['mean']:.2f} over "
            f"{plural(count, 'episode')} (from {scores['min']:g} to {scores['max']:g})"
        )
        self._save()  # so that the best weights are never from a stretch that a resume drops
        self._checkpoints.keep_if_best(weights, scores["mean"])

    def _weights(self) -> dict[str, Any]:
        """The network, checked to be worth saving."""
        self.metrics.check()
        weights = pack_weights(self._learner.network, self.step)
        if not all(tensor.isfinite().all() for tensor in weights["network"].values()):
            raise DivergedError("the weights are non-finite")
        return weights

    def _save(self) -> None:
        if self._saved_step == self.step:
            return
        parts = {
            name: part.bit_generator.state
            if isinstance(part, np.random.Generator)
            else dict(part.state_dict())
            for name, part in self._learner.parts.items()
        }
        state = {"episodes": self.episodes, "seconds": self.seconds, "learner": parts}
        self._stop.saving = True
        try:
            self._checkpoints.save(self._weights(), state)
            self._saved_step = self.step
            self._write_meta(finished=False)
        finally:
            self._stop.saving = False

    def _write_meta(self, finished: bool) -> None:
        assert self._path is not None
        self._meta |= {"step": self.step, "episodes": self.episodes, "finished": finished}
        folder.write_json(self._path / folder.META, self._meta)

    @property
    def _resume_flag(self) -> str:
        return f"--resume {shlex.quote(str(self._path))}"

    def _end(self) -> None:
        self._log_progress()
        wants_evaluation = self._budget_spent and self.settings.eval_every > 0
        if wants_evaluation:
            self._evaluate()
        self._save()
        self._progress.close()
        evaluated = self._logs.evaluations.last_step == self.step
        if self._budget_spent and (evaluated or not wants_evaluation):
            self._write_meta(finished=True)
            say(f"Finished at step {self.step:,}. The run is in {self._path}")
        else:
            say(f"Saved at step {self.step:,}. Carry on with {self._resume_flag}")
        if self._stop.signal_number:
            raise Interrupted(self._stop.signal_number)

    def _save_after_error(self) -> None:
        """Save what can be saved, without hiding the error that led here."""
        if self._saved_step != self.step:
            with contextlib.suppress(Exception):
                self._save()
                self._log_progress()
                warn(f"saved at step {self.step:,}. Carry on with {self._resume_flag}")
