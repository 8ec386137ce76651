"""A report's runs in their groups, the baselines beside them, and what a reader must be told."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pixelplay._atari_names import anchors
from pixelplay._errors import UsageError
from pixelplay._report.baselines import SAME_STEP, Baseline, Curve
from pixelplay._report.labels import (
    PROTOCOL,
    differ,
    game_of,
    labels_of,
    natural,
    new_names,
    unnamed_differences,
)
from pixelplay._report.records import TRAINING, Record

_ANCHORS_CAP = "108000"  # frames in an episode, when the random and human scores were taken


def normalised(game: str, scores: np.ndarray) -> np.ndarray | None:
    """0 is random play and 1 is human."""
    ends = anchors(game)
    return (scores - ends[0]) / (ends[1] - ends[0]) if ends else None


def _as_if_unedited(record: Record) -> Record:
    settings = {key: value for key, value in record.settings.items() if key != "source"}
    return replace(record, settings=settings)


def _sources(records: Iterable[Record]) -> list[str]:
    return sorted({record.settings.get("source", "unrecorded") for record in records})


def _edit_notes(records: list[Record], groups: list[str], ignore_edits: bool) -> Iterable[str]:
    """For each set of runs that only edits keep from being one group. `groups` has each run's."""
    if len(_sources(records)) == 1:
        return
    pools: dict[str, list[tuple[str, Record]]] = {}
    unedited = groups if ignore_edits else labels_of([*map(_as_if_unedited, records)])
    for pool, group, record in zip(unedited, groups, records, strict=True):
        pools.setdefault(pool, []).append((group, record))
    for members in pools.values():
        runs = [run for _, run in members]
        if len(sources := _sources(runs)) == 1:
            continue
        names = " and ".join(sorted({group for group, _ in members}, key=natural))
        edited = (
            f"the runs of {names} have versions of their script or --network file: "
            f"{', '.join(sources)}."
        )
        # Versions that meet on a game and seed are being compared, and need no advice.
        compared = len({(game_of(run), run.settings["seed"]) for run in runs}) < len(runs)
        if ignore_edits:
            yield f"{edited} They are pooled, and nothing has checked that they learn alike."
        elif not compared:
            yield f"{edited} They are kept apart. If they learn alike, give --ignore-edits."


def _same_step(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=SAME_STEP)


def _step(runs: list[Record]) -> int:
    return sum(run.step for run in runs) // len(runs)


def _departure(agent: str, curve: Curve, run: Record) -> str | None:
    if (keys := curve.departures(run)) is None:
        return f"{agent}'s protocol is not known, so it may not be that of the runs."
    if not keys:
        return None
    return (
        f"{agent} has the protocol {curve.protocol}, from which runs here differ "
        f"({', '.join(keys)}). Their scores are not directly comparable."
    )


class Published(NamedTuple):
    """A baseline's mean score at the steps of some runs."""

    step: int
    score: float
    runs: int


class Study:
    """`groups[label][game]` lists runs that differ only in their seed.

    `curves[agent][game]` is a baseline's, and `published[label][game]` its score at a group's step.
    """

    def __init__(
        self,
        records: list[Record],
        notes: list[str],
        baselines: dict[str, Baseline],
        renamings: Sequence[str],
        ignore_edits: bool = False,
    ) -> None:
        as_recorded = records
        if ignore_edits:
            records = [_as_if_unedited(record) for record in records]
        labels = labels_of(records)
        for name in baselines.keys() & set(labels):
            raise UsageError(f"a baseline and a group are both called {name}. Change the file's.")
        names = new_names([*dict.fromkeys(labels), *baselines], renamings)
        groups = [names[label] for label in labels]
        self.notes = [*notes, *_edit_notes(as_recorded, groups, ignore_edits)]
        self.groups: dict[str, dict[str, list[Record]]] = {}
        for label, record in sorted(zip(labels, records, strict=True), key=_order):
            self._add(names[label], record)
        self.runs = [
            run for games in self.groups.values() for runs in games.values() for run in runs
        ]
        self.games = sorted({game for games in self.groups.values() for game in games})
        self.notes += [*self._protocol_notes(), *self._group_notes()]
        self.notes += [*self._seed_notes(), *self._scoring_notes()]

        self.credits = {names[agent]: baseline.credit for agent, baseline in baselines.items()}
        self.curves: dict[str, dict[str, Curve]] = {}
        self.published: dict[str, dict[str, Published]] = {}
        for agent, baseline in baselines.items():
            self._add_baseline(names[agent], baseline)

    def scores(self, label: str, game: str) -> np.ndarray:
        return np.array([run.score for run in self.groups[label][game]])

    def on(self, game: str) -> dict[str, list[Record]]:
        return {label: games[game] for label, games in self.groups.items() if game in games}

    def _add(self, label: str, record: Record) -> None:
        runs = self.groups.setdefault(label, {}).setdefault(game_of(record), [])
        if runs and runs[-1].settings["seed"] == record.settings["seed"]:
            self.notes.append(
                f"{record.name} repeats the seed of {runs[-1].name}, and is left out."
            )
        else:
            runs.append(record)

    def budgets(self) -> list[dict[str, list[Record]]]:
        """Runs on each game, once for all the groups that agree in their steps."""
        budgets: list[dict[str, list[Record]]] = []
        for own in self.groups.values():
            agreeing = (
                budget
                for budget in budgets
                if all(_same_step(_step(own[g]), _step(budget[g])) for g in own if g in budget)
            )
            if (budget := next(agreeing, None)) is None:
                budgets.append(dict(own))
            else:
                budget |= own | budget
        return budgets

    def _add_baseline(self, agent: str, baseline: Baseline) -> None:
        games = [game for game in self.games if game in baseline.games]
        if lacking := [game for game in self.games if game not in games]:
            self.notes.append(f"{agent} has no score on {', '.join(lacking)}.")
        self.curves[agent], notes = {}, []
        for game in games:
            firsts = [runs[0] for runs in self.on(game).values()]
            self.curves[agent][game] = baseline.beside(game, max(firsts, key=lambda run: run.step))
            notes += [_departure(agent, baseline.beside(game, run), run) for run in firsts]
        self.notes += filter(None, dict.fromkeys(notes))

        budgets = self.budgets()
        for budget in budgets:
            label = (
                agent if len(budgets) == 1 else f"{agent} at {max(map(_step, budget.values())):,}"
            )
            while label in self.published:
                label += "'"
            beyond = []
            for game, runs in (item for item in budget.items() if item[0] in games):
                scores = [baseline.beside(game, runs[0]).at(run.step) for run in runs]
                if None in scores:
                    beyond.append(f"{game} at step {runs[scores.index(None)].step:,}")
                else:
                    mean = float(np.array(scores, float).mean())
                    self.published.setdefault(label, {})[game] = Published(
                        _step(runs), mean, len(runs)
                    )
            if beyond:
                self.notes.append(f"{agent}'s curve does not cover {', '.join(beyond)}.")

    def _protocol_notes(self) -> Iterable[str]:
        for game in self.games:
            firsts = [runs[0] for runs in self.on(game).values()]
            # Scripts without an evaluation epsilon do not differ from those with one.
            having = {key: [run for run in firsts if key in run.settings] for key in PROTOCOL}
            if keys := [key for key, runs in having.items() if differ(runs, key)]:
                yield (
                    f"runs on {game} have different protocols ({', '.join(keys)}). They are not "
                    "pooled, and their scores are not directly comparable."
                )
            caps = {run.settings.get("max_episode_frames", _ANCHORS_CAP) for run in firsts}
            if anchors(game) and (others := sorted(caps - {_ANCHORS_CAP}, key=natural)):
                yield (
                    f"episodes of {game} were cut at {', '.join(others)} frames, and the random "
                    f"and human scores' at {_ANCHORS_CAP}, so its normalised scores may mislead."
                )

    def _group_notes(self) -> Iterable[str]:
        if keys := unnamed_differences(self.runs):
            yield f"the groups also differ in {', '.join(keys)}, which their names do not show."
        if len(self.budgets()) > 1:
            yield "the groups were scored at different steps."
        for label, games in self.groups.items():
            commits = {run.commit[:8] for runs in games.values() for run in runs if run.commit}
            if len(commits) > 1:
                yield (
                    f"{label} pools runs of the commits {', '.join(sorted(commits))}. What its "
                    "script imports may not be the same in all."
                )

    def _seed_notes(self) -> Iterable[str]:
        for game in self.games:
            for label, runs in self.on(game).items():
                others = [*self.on(game).values(), *self.groups[label].values()]
                expected = {run.settings["seed"] for cell in others for run in cell}
                missing = expected - {run.settings["seed"] for run in runs}
                if len(runs) < max(map(len, others)):
                    yield (
                        f"{label} on {game} has {len(runs)} of {len(expected)} seeds; "
                        f"missing: {', '.join(sorted(missing, key=natural))}."
                    )
                steps = sorted(run.step for run in runs if run.finished)
                if steps and not _same_step(steps[0], steps[-1]):
                    yield (
                        f"{label} on {game} has seeds of {steps[0]:,} to {steps[-1]:,} steps. Each "
                        "is scored at its own end."
                    )

    def _scoring_notes(self) -> Iterable[str]:
        for run in self.runs:
            yield from (f"{run.name} {note}" for note in run.notes)
            if not run.finished:
                yield f"{run.name} is unfinished, and is scored at step {run.step:,}."
            if run.scored_by == TRAINING:
                yield (
                    f"{run.name} has no evaluation at its end, and is scored by its last training "
                    "episodes."
                )


def _order(labelled: tuple[str, Record]) -> tuple[object, ...]:
    label, record = labelled
    return natural(label), game_of(record), natural(record.settings["seed"]), -record.step
