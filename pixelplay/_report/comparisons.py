"""Groups and baselines side by side, under one kind of score and at the same steps."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pixelplay._report.baselines import Baseline, Curve
from pixelplay._report.groups import Groups, Study, budgets, mean_step, same_step, some_of
from pixelplay._report.measures import EVALUATIONS, Measure
from pixelplay._report.records import EVALUATION, STRETCHES, TRAINING, Record

RUNS_ALONE = "-runs"  # ends the names of the files with no baseline, if others have one
_OWN_SCORES = {
    (EVALUATION,): EVALUATIONS.definition,
    (TRAINING,): "the mean of the last training episodes",
    (EVALUATION, TRAINING): f"{EVALUATIONS.definition} or, for a run with none at its end, of the "
    "last training episodes",
}


class Published(NamedTuple):
    """A baseline's mean score at the steps of some runs."""

    score: float
    runs: list[Record]


def span(runs: Iterable[Record]) -> str:
    """Their steps, in words that are true of each."""
    steps = [run.step for run in runs]
    first, last = min(steps), max(steps)
    if first == last:
        return f"{first:,}"
    if math.isclose(first, last, rel_tol=0.002):
        return f"about {float(f'{first:.3g}'):,.0f}"
    return f"{first:,} to {last:,}"


def _kinds(runs: Iterable[Record]) -> tuple[str, ...]:
    return tuple(sorted({run.scored_by for run in runs}))


class Comparison:
    """With no measure, each run has its own score and there is no baseline.

    `groups` is as a study's, less the runs that have no such score. `published[label][game]` is a
    baseline's score at a group's steps.
    """

    def __init__(self, study: Study, measure: Measure | None) -> None:
        self.measure, self.suffix = measure, measure.suffix if measure else RUNS_ALONE
        self.scale = study.scale
        self.groups = _rescored(study.groups, measure) if measure else study.groups
        self.runs = [run for label in self.groups for run in self._runs_of(label)]
        self.games = sorted({game for games in self.groups.values() for game in games})
        self.published: dict[str, dict[str, Published]] = {}
        self.notes: list[str] = []
        self._credits: list[str] = []
        self._departures: list[str] = []
        self._budgets = budgets(self.groups)
        if measure:
            self.notes += _scoring_notes(study, measure)
            for agent, baseline in study.baselines.items():
                self._add_baseline(agent, baseline, measure)
            self.notes += self._departures

    def scores(self, label: str, game: str) -> np.ndarray:
        return np.array([run.score for run in self.groups[label][game]])

    def on(self, game: str) -> dict[str, list[Record]]:
        return {label: games[game] for label, games in self.groups.items() if game in games}

    def _cell(self, label: str, game: str) -> list[Record]:
        """A group's runs, or those at whose steps a baseline was read."""
        is_ours = label in self.groups
        return self.groups[label][game] if is_ours else self.published[label][game].runs

    def _runs_of(self, label: str) -> list[Record]:
        games = self.groups[label] if label in self.groups else self.published[label]
        return [run for game in games for run in self._cell(label, game)]

    def are_alike(self, first: str, second: str, games: list[str]) -> bool:
        """Whether they have the same kind of score at the same steps, and so can be ranked."""
        pairs = ((self._cell(first, game), self._cell(second, game)) for game in games)
        return all(
            _kinds(a) == _kinds(b) and same_step(mean_step(a), mean_step(b)) for a, b in pairs
        )

    def heading(self, label: str) -> str:
        """So that no one takes a longer run, or another kind of score, for a better method."""
        if label not in self.groups:
            return label
        runs = self._runs_of(label)
        steps = f" at {span(runs)}" if len(self._budgets) > 1 else ""
        is_mixed = len(_kinds(self.runs)) > 1
        return label + steps + f" ({' or '.join(_kinds(runs))})" * is_mixed

    @property
    def scored_by(self) -> str:
        return " or ".join(_kinds(self.runs))

    @property
    def footnote(self) -> str:
        """What a reader of one table needs to know."""
        score = self.measure.definition if self.measure else _OWN_SCORES[_kinds(self.runs)]
        first = f"A score is {score}, at {span(self.runs)} steps."
        if self.measure and any(map(self.measure.is_estimated, self.runs)):
            first += f" The runs' are estimated from their curves' {STRETCHES} points."
        return " ".join([first, *self._credits, *self._departures])

    def _add_baseline(self, agent: str, baseline: Baseline, measure: Measure) -> None:
        before = len(self.published)
        for budget in self._budgets:
            found, beyond = {}, []
            for game, runs in budget.items():
                if not (curve := baseline.beside(game, runs[0], measure)):
                    continue
                steps = [run.step for run in runs]
                seeds = np.isfinite(curve.of_seeds(steps)).sum(0)
                where = f"{game} at step {steps[seeds.argmin()]:,}"
                if not seeds.min():
                    beyond.append(where)
                    continue
                found[game] = Published(float(curve.at(steps).mean()), runs)
                if seeds.min() < len(curve.seeds):
                    self.notes.append(
                        f"only {seeds.min()} of {agent}'s {len(curve.seeds)} seeds cover {where}."
                    )
            if beyond:
                self.notes.append(f"{agent}'s curve does not cover {', '.join(beyond)}.")
            if found:
                label = agent
                if len(self._budgets) > 1:
                    label += f" at {span(run for each in found.values() for run in each.runs)}"
                while label in self.published:
                    label += "'"
                self.published[label] = found
        departures = dict.fromkeys(
            sentence
            for game in self.games
            for runs in self.on(game).values()
            if (curve := baseline.beside(game, runs[0], measure))
            for sentence in _departures(agent, curve, runs[0])
        )
        if len(self.published) > before:
            self._credits.append(f"{agent} is {baseline.credit}.")
            self._departures += departures
        else:
            self.notes += departures


def compare(study: Study) -> list[Comparison]:
    """One for each kind of score that a baseline has. The first one's files have plain names."""
    measures = sorted({m for baseline in study.baselines.values() for m in baseline.measures})
    found = [Comparison(study, measure) for measure in measures]
    study.notes += dict.fromkeys(note for each in found for note in each.notes)
    found = [each for each in found if each.published]
    if not any(c.measure == EVALUATIONS and len(c.runs) == len(study.runs) for c in found):
        found.append(Comparison(study, None))
    found[0].suffix = ""
    return found


def _rescored(groups: Groups, measure: Measure) -> Groups:
    found: Groups = {}
    for label, games in groups.items():
        for game, run in ((game, run) for game, runs in games.items() for run in runs):
            if (score := measure.score(run)) is not None:
                rescored = replace(run, score=score, scored_by=str(measure))
                found.setdefault(label, {}).setdefault(game, []).append(rescored)
    return found


def _scoring_notes(study: Study, measure: Measure) -> Iterator[str]:
    agents = {agent: each for agent, each in study.baselines.items() if measure in each.measures}
    runs = [
        run
        for game in study.games
        if any(baseline.on(game) for baseline in agents.values())
        for own in study.on(game).values()
        for run in own
    ]
    if lacking := [run for run in runs if measure.score(run) is None]:
        yield (
            f"the score of {' and '.join(agents)} is {measure.definition}. Runs with no such "
            f"score are left out of that comparison: {some_of(lacking)}."
        )
    if any(measure.is_estimated(run) and measure.score(run) is not None for run in runs):
        yield (
            f"a runs.json lacks the scores of {measure}, so they are estimated from its curves. "
            "The run folders give them exactly."
        )


def _departures(agent: str, curve: Curve, run: Record) -> Iterator[str]:
    if (settings := curve.departures(run)) is None:
        yield f"{agent}'s protocol is not known, so it may not be that of the runs."
        return
    unlike = "Their scores are not directly comparable."
    if keys := [key for key in settings if key not in curve.rules]:
        yield (
            f"{agent} has the protocol {curve.protocol}, from which runs here differ "
            f"({', '.join(keys)}). {unlike}"
        )
    if own := [f"{key}={value}" for key, value in settings.items() if key in curve.rules]:
        yield f"{agent} has {' and '.join(own)}, and runs here do not. {unlike}"
