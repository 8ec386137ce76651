"""A search over settings: Optuna proposes and prunes trials, and the winner is run on fresh seeds.

Its only state beside the run folders is a list of the trials, from which the study is rebuilt.
"""

import importlib.util
import json
import math
import statistics
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from pixelplay._atari_names import anchors, games_in
from pixelplay._catalog.arguments import Arguments
from pixelplay._errors import RunError, UsageError
from pixelplay._run import folder
from pixelplay._run.tables import read_rows
from pixelplay._settings.fields import declared
from pixelplay._settings.files import read_settings
from pixelplay._sweep import local, plan, spaces
from pixelplay._sweep.plan import Job
from pixelplay._sweep.status import FAILED, FINISHED, PRUNED, WAITING, Status, last_words
from pixelplay._sweep.warned import repeat_warnings
from pixelplay._system.console import plural, say, warn

_RANDOM_TRIALS = 5  # before the sampler and the pruner have anything to go by
_TRIALS, _BEST = "trials.json", "best.yaml"


@dataclass
class _Trial:
    values: dict[str, Any]
    jobs: list[Job]
    optuna: Any  # its Trial in the study
    state: str = WAITING
    score: float | None = None
    failed: Job | None = None
    reported: int = 0  # evaluations


@dataclass
class Search:
    script: ModuleType
    out: Path
    games: list[str]
    seeds: list[int]
    shared_flags: list[str]
    searched: list[str]
    count: int
    fresh_seeds: int
    _trials: list[_Trial] = field(default_factory=list)

    def run(self, slots_for: Callable[[int, int], list[local.Slot]], dry_run: bool) -> None:
        if importlib.util.find_spec("optuna") is None:
            raise UsageError('--search needs Optuna. In the checkout, run: pip install ".[search]"')
        self._space = spaces.read(self.searched, self.script.Settings)
        start = self._jobs("trial-0", {}, self.seeds)
        self._check(start)
        self._reopen()
        if dry_run:
            trials = plural(int(min(self.count, spaces.size(self._space))), "trial")
            say(f"The search is sound: {trials} of {plural(len(start), 'run')} each.")
            return
        slots = slots_for(self.count * len(start), self._memory)
        jobs = [job for trial in self._trials if trial.state == WAITING for job in trial.jobs]
        local.run_jobs(jobs, self.out, slots, self._steer)
        if any(trial.state == WAITING for trial in self._trials):
            repeat_warnings(self._jobs_of_trials)
            say("Repeat the command to carry on.")
        else:
            self._conclude(slots)

    @property
    def _jobs_of_trials(self) -> list[Job]:
        return [job for trial in self._trials for job in trial.jobs]

    def _jobs(self, name: str, values: dict[str, Any], seeds: list[int]) -> list[Job]:
        """A searched setting wins over the same one after the --, which is the start."""
        jobs = plan.make_jobs(self.script, self.out, self.games, seeds, [], self.shared_flags)
        own = [
            flag for name, value in values.items() for flag in self._space[name].flags_for(value)
        ]
        return [replace(job, name=f"{name}/{job.name}", flags=job.flags + own) for job in jobs]

    def _check(self, start: list[Job]) -> None:
        games = {game for name in self.games for game in games_in(name)}
        if len(games) > 1 and not all(map(anchors, games)):
            raise UsageError(
                "a search over several games needs Atari's, whose scores have one scale."
            )
        # With a value of each, so that a flag which does not apply is found now.
        typical = {name: dimension.typical for name, dimension in self._space.items()}
        sample = self._jobs("a-trial", typical, self.seeds[:1])
        plan.check(self.script, sample, here=True)
        self._memory = max(job.memory for job in sample)
        self._settings = [plan.settings_of(self.script, job) for job in start]
        if not all(settings["eval_every"] for settings in self._settings):
            raise UsageError("a search compares evaluations. Give an --eval-every above 0.")

    @property
    def _identity(self) -> dict[str, Any]:
        ranges = {name: dimension.text for name, dimension in self._space.items()}
        shared = [plan.bearing_on_learning(settings) for settings in self._settings]
        return {"search": ranges, "settings": shared}

    def _reopen(self) -> None:
        import optuna  # an extra

        path, saved = self.out / _TRIALS, []
        if path.exists():
            try:
                record = json.loads(path.read_bytes())
                saved = [(dict(each["values"]), each["state"]) for each in record["trials"]]
                is_same = record["search"] == self._identity["search"] and _agree(
                    record["settings"], self._identity["settings"]
                )
            except (ValueError, KeyError, TypeError) as error:
                raise UsageError(f"{path} cannot be read ({error!r}). Restore it.") from None
            if not is_same:
                raise UsageError(
                    f"{self.out} holds a search with other ranges, games, seeds or settings. "
                    "Only --trials and --fresh-seeds may change; or choose another --out."
                )
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(action="ignore"):  # Optuna 4 calls the liar experimental
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS,
                seed=len(saved),  # so that a repeat does not sample its first trials again
                constant_liar=True,  # so that trials which run together are not near twins
            )
        self._study = optuna.create_study(
            direction="maximize",
            sampler=sampler,
            pruner=optuna.pruners.MedianPruner(_RANDOM_TRIALS, n_warmup_steps=1),
        )
        for values, state in saved:
            self._study.enqueue_trial(values)
            trial = self._ask()
            if state == FAILED and not _check_quietly(self.script, trial):
                self._close(trial, FAILED)  # any other failure is tried again, as in a sweep
                continue
            plan.check(self.script, trial.jobs, here=False)
            self._report(trial)
            if all(job.is_finished() for job in trial.jobs):  # even if it was told to stop
                self._close(trial, FINISHED)
            elif state == PRUNED:
                self._close(trial, PRUNED)
        if begun := [job for job in self._jobs_of_trials if folder.holds_run(job.run_dir)]:
            plan.check(self.script, begun[:1], here=False, code=True)

    def _ask(self) -> _Trial:
        asked = self._study.ask({name: each.distribution() for name, each in self._space.items()})
        values = {name: self._space[name].rounded(value) for name, value in asked.params.items()}
        jobs = self._jobs(f"trial-{len(self._trials) + 1}", values, self.seeds)
        self._trials.append(_Trial(values, jobs, asked))
        return self._trials[-1]

    def _report(self, trial: _Trial) -> None:
        """Each evaluation that all of its runs have reached, by its number."""
        curves = [_evaluations(job) for job in trial.jobs]
        for scores in list(zip(*curves, strict=False))[trial.reported :]:
            trial.optuna.report(statistics.fmean(scores), trial.reported)
            trial.reported += 1

    def _close(self, trial: _Trial, state: str) -> None:
        from optuna.trial import TrialState

        trial.state = state
        if state == FINISHED:
            trial.score = statistics.fmean(_evaluations(job)[-1] for job in trial.jobs)
            self._study.tell(trial.optuna, trial.score)
        else:  # a failure too, which the sampler would otherwise propose again and again
            self._study.tell(trial.optuna, state=TrialState.PRUNED)

    def _steer(self, status: Status, has_room: bool) -> None:
        before = [trial.state for trial in self._trials]
        for trial in (trial for trial in self._trials if trial.state == WAITING):
            states = {status.states[job.name] for job in trial.jobs}
            self._report(trial)
            if states == {FINISHED} or FAILED in states:
                trial.failed = next(
                    (j for j in trial.jobs if status.states[j.name] == FAILED), None
                )
                self._close(trial, FAILED if FAILED in states else FINISHED)
            elif not _is_at_its_end(trial) and trial.optuna.should_prune():
                self._close(trial, PRUNED)
            for job in trial.jobs if trial.state in (PRUNED, FAILED) else ():
                if status.states[job.name] not in (FINISHED, FAILED):
                    status.set(job, PRUNED)
        while has_room and len(self._trials) < min(self.count, spaces.size(self._space)):
            trial = self._ask_anew()
            if has_room := not _check_quietly(self.script, trial):
                self._close(trial, FAILED)
            else:
                status.add(trial.jobs)
        if before != [trial.state for trial in self._trials]:
            trials = [
                {"values": t.values, "state": t.state, "score": t.score} for t in self._trials
            ]
            folder.write_json(self.out / _TRIALS, self._identity | {"trials": trials})

    def _ask_anew(self) -> _Trial:
        """Over lists, the sampler proposes its favourite again, which would only repeat a run."""
        tried = [trial.values for trial in self._trials]
        if (trial := self._ask()).values not in tried:
            return trial
        from optuna.trial import TrialState

        self._study.tell(self._trials.pop().optuna, state=TrialState.FAIL)
        self._study.enqueue_trial(spaces.untried(self._space, tried))
        return self._ask()

    def _conclude(self, slots: list[local.Slot]) -> None:
        for trial in (trial for trial in self._trials if trial.state == FAILED):
            warn(f"{_spelt(trial.values)} failed. {last_words(trial.failed or trial.jobs[0])}")
        if not (finished := [trial for trial in self._trials if trial.score is not None]):
            repeat_warnings(self._jobs_of_trials)
            raise RunError("no trial finished.")
        best = max(finished, key=lambda trial: trial.score or 0)
        name = best.jobs[0].name.partition("/")[0]
        say(f"{name} is the best of {len(finished)} that finished: {_spelt(best.values)}")
        text = yaml.safe_dump(self._chosen(best), sort_keys=False)
        folder.write_atomically(self.out / _BEST, text.encode())

        seeds = [max(self.seeds) + 1 + index for index in range(self.fresh_seeds)]
        rivals = {
            "start": self._jobs("fresh/start", {}, seeds),
            name: self._jobs(f"fresh/{name}", best.values, seeds),
        }
        jobs = [job for pair in zip(*rivals.values(), strict=True) for job in pair]
        for each in rivals.values():
            plan.check(self.script, each, here=False)
        status = local.run_jobs(jobs, self.out, slots)
        say(f"{name} scored {best.score:.4g} in the search, which flatters it. On fresh seeds:")
        means = {}
        for rival, runs in rivals.items():
            scores = [_evaluations(job)[-1] for job in runs if job.is_finished()]
            listed = ", ".join(f"{score:.4g}" for score in scores)
            means[rival] = statistics.fmean(scores) if len(scores) == len(runs) else math.nan
            say(f"  {rival:10}{means[rival]:.4g}  ({listed})".replace("nan", "unfinished"))
        if means["start"] >= means[name]:
            warn("on fresh seeds, the start did as well or better.")
        say(f"# {self.out / _BEST}, for --config\n{text.rstrip()}")
        # The start may be poor enough to diverge, which is no failure of the search.
        status.conclude(self.out / "fresh", among=rivals[name], earlier=self._jobs_of_trials)

    def _chosen(self, best: _Trial) -> dict[str, Any]:
        """The preset, and all that differs from it."""
        job, known = best.jobs[0], declared(self.script.Settings)
        whole = yaml.safe_load((job.run_dir / folder.CONFIG).read_bytes())
        basis = {name: whole[name] for name in ("env", "preset") if whole[name]}
        flags = [f"--{name}={value}" for name, value in basis.items()]
        saved = read_settings(job.run_dir / folder.CONFIG, self.script.Settings)
        flags += [f"--env-kwargs={pair}" for pair in saved.get("env_kwargs", Arguments()).pairs]
        flags += [f"--wrapper={wrapper}" for wrapper in saved.get("wrapper", ())]
        basis |= {name: whole[name] for name in ("env_kwargs", "wrapper") if whole.get(name)}
        usual = plan.settings_of(self.script, replace(job, name="a-trial", flags=flags))
        if len(best.jobs) > len(set(self.seeds)):
            del basis["env"]
        return basis | {
            name: value
            for name, value in whole.items()
            if (value != usual[name] or name in best.values)
            and not (known[name].rules.horizon and value == whole["steps"])
        }


def _agree(before: list[dict[str, Any]], now: list[dict[str, Any]]) -> bool:
    """An upgrade may add settings."""
    return len(before) == len(now) and all(
        new.get(name, value) == value
        for old, new in zip(before, now, strict=True)
        for name, value in old.items()
    )


def _check_quietly(script: ModuleType, trial: _Trial) -> bool:
    """Whether its values go together. If not, its log says why."""
    try:
        plan.check(script, trial.jobs, here=False)
    except UsageError as refusal:
        trial.jobs[0].log.parent.mkdir(parents=True, exist_ok=True)
        trial.jobs[0].log.write_text(f"error: {refusal}\n", encoding="utf-8")
        return False
    return True


def _is_at_its_end(trial: _Trial) -> bool:
    """Only its last evaluation is left, so pruning it would save nothing."""
    return all(
        folder.holds_run(job.run_dir) and folder.read_meta(job.run_dir)["step"] >= job.steps
        for job in trial.jobs
    )


def _evaluations(job: Job) -> list[float]:
    """Human-normalised, on a game of Atari's 57."""
    random, human = anchors(job.game) or (0, 1)
    rows = read_rows(job.run_dir / "evaluations.csv")
    return [(float(row["mean"]) - random) / (human - random) for row in rows]


def _spelt(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
