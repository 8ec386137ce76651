"""The life of a training run: starting or resuming, then logging, evaluating, saving, stopping."""

import contextlib
import shlex
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from pixelplay._compute import graphs, soap
from pixelplay._compute.acceleration import accelerate, uses_bfloat16
from pixelplay._compute.optimizers import Optimizer
from pixelplay._compute.schedules import crossed, learning_rate
from pixelplay._errors import Interrupted, NothingToDo, RunError, UsageError
from pixelplay._run import disk, folder
from pixelplay._run.evaluating import Evaluator
from pixelplay._run.learner import CALIBRATION_STATES, Learner, try_out
from pixelplay._run.logger import Logger, describe_game, introduce
from pixelplay._run.metrics import DivergedError, Metrics
from pixelplay._run.plasticity import RecentStates
from pixelplay._run.source import Source
from pixelplay._run.stopping import StopRequests
from pixelplay._run.store import Counts, Store, require_savable
from pixelplay._run.wandb_logger import WandbLogger
from pixelplay._run.warm_start import freeze_encoder, warm_start
from pixelplay._run.weights import pack_statistics, pack_weights, restore_statistics
from pixelplay._settings.common import TrainingSettings, describe_protocol
from pixelplay._settings.fields import recorded
from pixelplay._settings.layers import from_python
from pixelplay._system import ranks, user_code
from pixelplay._system.console import say, warn, warnings_of_launch
from pixelplay._system.devices import choose_device, seed_rngs, seeded_rngs
from pixelplay._tensors import TensorStep
from pixelplay._types import Episode, GameInfo

_FIRST_STREAMS = ("games", "agent", "evaluation")  # numbered, so that a seed keeps its games
_DRY_RUN_STEPS = 200
_STEPS_BETWEEN_BROADCASTS = 1000
_Network = TypeVar("_Network", bound=nn.Module)
_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Changing(Protocol):
    def tensors(self) -> list[Tensor]: ...


class Run:
    """A script's loop is `with run.start(learner): while run.keeps_going(): ...`.

    In the loop it calls `played` with each step of its games, and gives its losses to `metrics`.
    To load an agent, the script is run again as far as `start`, so what comes before only builds.
    Under torchrun, `step` and `episodes` count all `ranks`, and move only in `keeps_going`.
    """

    def __init__(
        self,
        script: str,
        settings: TrainingSettings,
        file: Path | None = None,
        game: GameInfo | None = None,
    ) -> None:
        """`file` is the script's. It and the `game`'s facts are recorded."""
        if game is None:  # made by a program, which may have assigned to the settings since
            from_python(type(settings), recorded(settings))
        self.script, self.settings = script, settings
        self._origin: dict[str, Any] = {"script": script, "game": game.facts if game else {}}
        self._source = Source(file, recorded(settings), type(settings))
        self._warnings = warnings_of_launch()
        self.device = choose_device(settings.device)
        self.ranks = ranks.count()
        self.metrics, self.recent_states = Metrics(), RecentStates()
        # It is given each row of evaluations.csv, and finishes the run by returning True.
        self.on_evaluation: Callable[[dict[str, Any]], object] | None = None
        self.step = self.episodes = 0
        self.resumed = settings.resume is not None and settings.checkpoint is None
        self._path = Path(settings.run_dir).expanduser() if settings.run_dir else None
        self._logger: Logger | None = None
        self._stop = StopRequests(settings.max_minutes)
        self._stopping = self._was_finished = self._checked_input = self._satisfied = False
        self._unsynced_steps = 0
        self._unsynced_episodes: list[tuple[Episode, dict[str, float]]] = []
        if self._path and self.resumed:
            meta = folder.read_meta(self._path)
            self.step, self.episodes = meta["step"], meta["episodes"]
            self._was_finished = meta["finished"]
        elif self._path:
            folder.require_vacant(self._path, settings.log_file)
        self._launch_step = self.step
        self._seen = self.step, self.episodes
        restore_statistics(settings, {})
        self.seed_weights()

    def seed_weights(self) -> None:
        """Seed the random numbers that come before `start`, such as the first weights."""
        if self.settings.seed is not None:
            seed_rngs(self.settings.seed, self.device)
            torch.manual_seed(self.settings.seed)

    @property
    def seen(self) -> tuple[int, int]:
        """The step and the episodes that the loop last acted on, from which its own clocks start.

        Under torchrun they are one pass behind, so a checkpoint may hold what is still to be done.
        """
        return self._seen

    @property
    def already_finished(self) -> bool:
        return self._was_finished and self._budget_spent

    @property
    def _budget_spent(self) -> bool:
        episodes = self.settings.episodes
        enough_episodes = bool(episodes and self.episodes >= episodes)
        return self.step >= self.settings.steps or enough_episodes or self._satisfied

    @property
    def folder(self) -> Path:
        if self._path is None:
            raise UsageError("a run with no --run-dir has its folder only once it has started.")
        return self._path

    def log_image(self, name: str, image: Any) -> None:
        """To TensorBoard and `images/`: an array or a tensor [H, W], [H, W, C] or [C, H, W].

        Bytes and numbers from 0 to 1 are drawn as they are. Others are stretched over their range.
        """
        if self._logger:
            self._logger.image(name, self.step, image)

    @property
    def stop_requested(self) -> bool:
        return self._stop.requested

    @property
    def _save_every(self) -> int:
        return 0 if self.settings.save_every_episodes else self.settings.save_every

    @property
    def next_due(self) -> tuple[int, int]:
        """The next counts of steps and of episodes at which `keeps_going` has something to do."""

        def soonest(count: int, budget: int | None, *intervals: int | None) -> int:
            multiples = ((count // every + 1) * every for every in intervals if every)
            return min([budget or sys.maxsize, *multiples])

        settings = self.settings
        intervals = settings.eval_every, self._save_every, settings.keep_every
        return (
            soonest(self.step, settings.steps, *intervals),
            soonest(self.episodes, settings.episodes, settings.save_every_episodes),
        )

    @property
    def lr(self) -> float:
        return learning_rate(self.settings, self.step)

    @property
    def calibration_steps(self) -> int:
        """Of early play, from which a learner with no replay measures its input."""
        return min(CALIBRATION_STATES, self.settings.steps // (10 * self.ranks))

    def seed(self, stream: str, step: int | None = None) -> list[int]:
        """Seeds unrelated between streams of any name, ranks and launches."""
        assert self.settings.seed is not None
        at = self._launch_step if step is None else step
        if stream in _FIRST_STREAMS:
            return [self.settings.seed, 1 + _FIRST_STREAMS.index(stream) + 100 * ranks.index(), at]
        return [self.settings.seed, 99 + 100 * ranks.index(), at, zlib.crc32(stream.encode())]

    def on_every_rank(self, condition: bool) -> bool:
        """For a choice, such as whether to update, that all ranks must make alike."""
        return all(ranks.gather(condition))

    def accelerate(self, network: _Network) -> _Network:
        """`network`, moved to the device and made faster there. It computes what it did.

        Call this before copying the network. What is saved, evaluated and loaded stays plain.
        """
        accelerate(network, self.device, uses_bfloat16(self.settings.precision, self.device))
        return network

    def captured(
        self, function: _Function, optimizer: _Changing | None = None, *others: _Changing | None
    ) -> _Function:
        """`function`, replayed as a CUDA graph where that can be.

        It must take all that varies as arguments (tensors, numbers, None and tuples of them), and
        never read a tensor's value. List after it what it changes: an optimiser, a replay, or
        anything else with `tensors()`.
        """
        if not self._captures:
            return function
        parts = [part for part in (optimizer, *others) if part is not None]
        if not all(part._can_be_captured for part in parts if isinstance(part, Optimizer)):
            return function
        stores = (part for part in parts if not isinstance(part, Optimizer))
        if any(t.device.type != self.device.type for part in stores for t in part.tensors()):
            return function  # such as a replay that had to stay on the host

        def changes() -> list[Tensor]:
            return [
                *self._learner.network.buffers(),
                *(t for part in parts for t in part.tensors()),
            ]

        rules = (part.rule for part in parts if isinstance(part, Optimizer))
        soaps = [rule for rule in rules if isinstance(rule, soap.SOAP)]
        graph = graphs.Captured(function, self.device, changes, warn)
        return cast(_Function, soap.moving_bases_after(graph, soaps))

    @property
    def _captures(self) -> bool:
        alone = self.ranks == 1 and getattr(self.settings, "workers", 1) == 1
        return self.device.type == "cuda" and self.settings.cuda_graphs and alone

    @contextlib.contextmanager
    def start(self, learner: Learner) -> Iterator[None]:
        """Open the run folder, restore `learner` if resuming, and save however the block ends."""
        self._learner = learner
        settings, network = self.settings, learner.network
        if allocate := getattr(learner.replay, "allocate", None):
            allocate()
        if not self.resumed and (parent := warm_start(network, settings)):
            self._origin["parent"] = parent
        if settings.freeze == "encoder":
            freeze_encoder(network)
        require_savable(learner)
        disk.require_room(learner, settings, self._path)
        self._evaluator = Evaluator(
            learner, settings, self._source, self.device, lambda: self._stop.requested
        )
        if held_out := self._evaluator.held_out:
            self._origin["held_out"] = {game.name: game.version for game in held_out}
        if settings.dry_run:
            try_out(learner, _DRY_RUN_STEPS)
            describe_game(settings, self._origin["game"])
            say("The settings are sound, and the game plays. Nothing was started.")
            raise NothingToDo
        if not self.resumed:
            ranks.copy_from_first(network.state_dict().values())
            learner.copy_to_target()
        network.eval()
        if learner.target is not None:
            learner.target.eval()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._stop)
            stack.enter_context(user_code.held_still())
            try:
                self._open(stack)
            except OSError as error:
                where = error.filename or self._path
                raise UsageError(
                    f"cannot write {where}: {error.strerror}. Choose another --run-dir."
                ) from None
            try:
                self._save()
                yield
                self._end()
            except DivergedError as error:
                raise RunError(
                    f"training diverged by step {self.step:,}: {error}. The last good checkpoint, "
                    f"of step {self._store.saved_step or 0:,}, is kept. Resume with a lower --lr."
                ) from None
            except BaseException as error:
                self._save_after_error()
                if isinstance(error, OSError) and error.errno:
                    raise RunError(
                        f"{error}. The checkpoint of step {self._store.saved_step or 0:,} is "
                        f"whole; once that is mended, carry on with {self._resume_flag}"
                    ) from None
                raise

    def _open(self, stack: contextlib.ExitStack) -> None:
        settings = self.settings
        if not (self._path or ranks.index()):
            self._path = folder.make_default_folder(self.script, settings.env)
        # Also a barrier: no rank may find the folder occupied because rank 0 was quicker.
        chosen = ranks.gather(str(self._path))[0]
        path = self._path = self._path or Path(chosen)
        self._store = Store(path, self._learner, settings, self._warnings)
        counts = self._store.open(stack, self._origin, self._source, self.device, self.resumed)
        self.step, self.episodes, _ = self._checked = counts
        self._seen = self._store.seen
        seed_rngs(self.seed("draws"), self.device)
        if not ranks.index():
            resumed = self.step if self.resumed else None
            introduce(self.script, settings, self._origin["game"], self.device, path, resumed)
            for game in self._evaluator.held_out:
                say(f"held out:   {game.settings.env}: {describe_protocol(*game[1:])}")
            wandb_logger = (
                WandbLogger(settings, path, self._store.wandb_id) if settings.wandb else None
            )
            if wandb_logger:
                stack.callback(wandb_logger.close)
            self._logger = Logger(
                path,
                settings,
                self._learner,
                self.metrics,
                self.recent_states,
                counts,
                wandb_logger,
            )
            stack.callback(self._logger.close)

    def played(
        self, step: TensorStep, columns: Callable[[int], dict[str, float]] | None = None
    ) -> None:
        """Count a step of every environment. `columns(env)` adds to a finished episode's row."""
        self.recent_states.add(step.inputs)
        finished = [(each, columns(each.env) if columns else {}) for each in step.episodes]
        if self.ranks > 1:
            self._unsynced_steps += len(step.rewards)
            self._unsynced_episodes += finished
            return
        self.step += len(step.rewards)
        for episode, values in finished:
            self.log_episode(episode, values)

    def log_episode(self, episode: Episode, columns: dict[str, float], worker: int = 0) -> None:
        self.episodes += 1
        if self._logger:
            self._logger.episode(self.step, episode, columns, worker)

    def keeps_going(self) -> bool:
        """Do whatever the steps since the last call made due. Call it between updates."""
        if self.ranks == 1 or self._unsynced_steps:
            self._seen = self.step, self.episodes
        self._sync_ranks()
        settings, (before, episodes_before, _) = self.settings, self._checked
        self._checked = self._counts
        if self.ranks > 1 and crossed(before, self.step, _STEPS_BETWEEN_BROADCASTS):
            # Unlike processors round differently, and SOAP's rotations magnify that.
            ranks.copy_from_first(self._learner.network.parameters())
        if self.metrics.has_loss and not self._checked_input:
            self._checked_input = True
            if self._learner.needs_calibration:
                warn(
                    "the script learns without calling `learner.calibrate`, so --center-input and "
                    "--normalize-input have no statistics."
                )
        self.log_if_due()
        if crossed(before, self.step, settings.eval_every):
            self._evaluate()
        if crossed(before, self.step, self._save_every) or crossed(
            episodes_before, self.episodes, settings.save_every_episodes
        ):
            self._save()
        if crossed(before, self.step, settings.keep_every):
            self._save()  # so that kept weights are never from a stretch that a resume drops
            if not ranks.index():
                self._store.checkpoints.keep(self._weights())
        return not (self._budget_spent or self._stopping)

    def _sync_ranks(self) -> None:
        """Agree with the other ranks on the counts, and on whether to stop."""
        stop, warned = self._stop, self._warnings.unsynced()
        news = ranks.gather(
            [
                self._unsynced_steps,
                stop.requested,
                stop.signal_number,
                self._unsynced_episodes,
                warned,
                self._satisfied,
            ]
        )
        self._unsynced_steps, self._unsynced_episodes = 0, []
        self.step += sum(steps for steps, *_ in news)
        for rank, (_, stopping, signal_number, finished, warned, done) in enumerate(news):
            self._satisfied |= done
            self._warnings.add(*warned)
            self._stopping |= stopping
            if signal_number:
                stop.note(signal_number)
            for episode, columns in finished:
                self.log_episode(Episode(*episode), columns, rank)

    def log_if_due(self) -> None:
        if self._logger:
            self._logger.progress(self.step, self.episodes)

    def _evaluate(self) -> None:
        logger, row = self._logger, None
        if self._budget_spent:
            # The last evaluation may be long, so the save comes first, with what a probe samples.
            with seeded_rngs(self.seed("evaluation", self.step), self.device), torch.no_grad():
                if logger:
                    self._learner.probe()
            self._save()
        if logger and not self._stop.requested and logger.evaluated_step != self.step:
            weights = self._weights()  # first: a diverged network is not worth waiting for
            began, seed = time.monotonic(), self.seed("evaluation", self.step)
            evaluation = self._evaluator.evaluate(seed, self.folder, self.step)
            logger.leave_out(time.monotonic() - began)
            row = logger.evaluation(self.step, evaluation) if evaluation else None
        self._save()  # so that the best weights are never from a stretch that a resume drops
        if row:
            self._store.checkpoints.keep_if_best(weights, row["mean"])
            if self.on_evaluation:
                with seeded_rngs(seed, self.device):
                    answer = self.on_evaluation(row)
                self._satisfied |= bool(answer) and isinstance(answer, bool | np.bool_)
        self._sync_ranks()  # a stop that cut the evaluation short must not wait for another step

    def _weights(self) -> dict[str, Any]:
        """The network, checked to be worth saving."""
        self.metrics.check()
        weights = pack_weights(self._learner.network, self.step)
        weights |= pack_statistics(self.settings)
        if not all(tensor.isfinite().all() for tensor in weights["network"].values()):
            raise DivergedError("the weights are non-finite")
        return weights

    @property
    def _counts(self) -> Counts:
        return Counts(self.step, self.episodes, self._logger.seconds if self._logger else 0.0)

    def _save(self) -> None:
        if self._store.saved_step != self.step:
            with self._stop.undisturbed():
                self._store.save(
                    self._weights(), self._counts, self._seen if self.ranks > 1 else None
                )

    @property
    def _resume_flag(self) -> str:
        return f"--resume {shlex.quote(str(self._path))}"

    def _end(self) -> None:
        logger = self._logger
        if logger:
            logger.progress(self.step, self.episodes, final=True)
        wants_evaluation = self._budget_spent and self.settings.eval_every > 0
        if wants_evaluation:
            self._evaluate()
        self._save()
        self._sync_ranks()  # torchrun kills the others once one rank has exited on a signal
        if logger:
            logger.close()
            if self._budget_spent and (logger.evaluated_step == self.step or not wants_evaluation):
                self._store.write_meta(self._counts, finished=True)
                say(f"Finished at step {self.step:,}. The run is in {self._path}")
            else:
                say(f"Saved at step {self.step:,}. Carry on with {self._resume_flag}")
        if self._stop.signal_number:
            raise Interrupted(self._stop.signal_number)

    def _save_after_error(self) -> None:
        """Save what can be saved, without hiding the error that led here."""
        if self._store.saved_step != self.step:
            with contextlib.suppress(Exception):
                self._save()
                if self._logger:
                    self._logger.progress(self.step, self.episodes, final=True)
                    warn(
                        f"saved at step {self.step:,}. Carry on with {self._resume_flag}",
                        lasting=False,
                    )
