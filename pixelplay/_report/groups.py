"""A report's runs in their groups, and what a reader must be told of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pixelplay._atari_names import anchors, find_rom
from pixelplay._errors import UsageError, suggestion
from pixelplay._report import edits, kernels
from pixelplay._report.baseline_seeds import SAME_STEP
from pixelplay._report.baselines import Baseline
from pixelplay._report.labels import (
    PROTOCOL,
    SCORED_BENEATH,
    arguments_of,
    differ,
    game_of,
    labels_of,
    natural,
    new_names,
    unnamed_differences,
)
from pixelplay._report.records import TRAINING, Record
from pixelplay._report.scales import scale_for

Groups = dict[str, dict[str, list[Record]]]
_MOST_NAMED = 3  # runs, in one sentence
_ANCHORS_CAP = "108000"  # frames in an episode, when the random and human scores were taken


def same_step(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=SAME_STEP)


def mean_step(runs: list[Record]) -> int:
    return sum(run.step for run in runs) // len(runs)


def _same_steps(first: list[Record], second: list[Record]) -> bool:
    def marks(runs: list[Record]) -> tuple[int, int, int]:
        return min(run.step for run in runs), mean_step(runs), max(run.step for run in runs)

    return all(map(same_step, marks(first), marks(second)))


def budgets(groups: Groups) -> list[dict[str, list[Record]]]:
    """Runs on each game, once for all the groups that agree in their steps."""
    found: list[dict[str, list[Record]]] = []
    for own in groups.values():
        agreeing = (
            budget
            for budget in found
            if all(_same_steps(own[game], budget[game]) for game in own if game in budget)
        )
        if (budget := next(agreeing, None)) is None:
            found.append(dict(own))
        else:
            budget |= own | budget
    return found


def some_of(runs: list[Record]) -> str:
    more = f" and {len(runs) - _MOST_NAMED:,} more" if len(runs) > _MOST_NAMED else ""
    return ", ".join(run.name for run in runs[:_MOST_NAMED]) + more


class Study:
    """`groups[label][game]` lists runs that differ only in their seed."""

    def __init__(
        self,
        records: list[Record],
        notes: list[str],
        baselines: dict[str, Baseline],
        renamings: Sequence[str],
        ignore_edits: bool = False,
        normalise: str | None = None,
    ) -> None:
        records = kernels.without_idle_widening(edits.without_comments(records))
        versions = edits.Edits(records)
        records = [*map(edits.unedited, records)] if ignore_edits else versions.marked()
        labels = labels_of(records)
        for name in baselines.keys() & set(labels):
            raise UsageError(f"a baseline and a group are both called {name}. Change the file's.")
        names = new_names([*dict.fromkeys(labels), *baselines], renamings)
        groups = [names[label] for label in labels]
        self.notes = [*notes, *versions.notes(groups, ignore_edits)]
        self.groups: Groups = {}
        for label, record in sorted(zip(labels, records, strict=True), key=_order):
            self._add(names[label], record)
        self.runs = [
            run for games in self.groups.values() for runs in games.values() for run in runs
        ]
        self.games = sorted({game for games in self.groups.values() for game in games})
        scores = {g: [r.score for runs in self.on(g).values() for r in runs] for g in self.games}
        self.scale, unscaled = scale_for(normalise, scores)
        self.notes += unscaled
        self.baselines = {names[agent]: baseline for agent, baseline in baselines.items()}
        self.notes += [*self._warnings(), *self._protocol_notes(), *self._group_notes()]
        self.notes += [*self._seed_notes(), *self._scoring_notes(), *self._baseline_notes()]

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

    def _warnings(self) -> Iterable[str]:
        warned = defaultdict(list)
        for run in self.runs:
            for sentence in dict.fromkeys(run.warnings):
                warned[sentence].append(run)
        return (f"{some_of(runs)} warned: {sentence}" for sentence, runs in warned.items())

    def _baseline_notes(self) -> Iterable[str]:
        for agent, baseline in self.baselines.items():
            if lacking := [game for game in self.games if not baseline.on(game)]:
                yield f"{agent} has no score on {', '.join(lacking)}."
            played = [game.lower() for game in self.games]
            for game in dict.fromkeys(game for game, _ in baseline.curves):
                if game not in played and not find_rom(game) and (hint := suggestion(game, played)):
                    yield f"{agent} has rows for {game}, which no run played.{hint}"
            if baseline.is_assumed:
                yield (
                    f"{agent}'s scores are taken to be evaluations. If they are training scores, "
                    "say so in a column `scored_by`."
                )

    def _protocol_notes(self) -> Iterable[str]:
        for game in self.games:
            firsts = [runs[0] for runs in self.on(game).values()]
            # Scripts without an evaluation epsilon do not differ from those with one.
            having = {key: [run for run in firsts if key in run.settings] for key in PROTOCOL}
            del having["last_actions"]  # they tell an agent nothing that it did not know
            having |= dict.fromkeys([SCORED_BENEATH, *arguments_of(firsts)], firsts)
            if keys := [key for key, runs in having.items() if differ(runs, key)]:
                yield (
                    f"runs on {game} have different protocols ({', '.join(keys)}). They are not "
                    "pooled, and their scores are not directly comparable."
                )
            caps = {run.settings.get("max_episode_frames", _ANCHORS_CAP) for run in firsts}
            is_by_humans = anchors(game) and anchors(game) == self.scale.ends.get(game)
            if is_by_humans and (others := sorted(caps - {_ANCHORS_CAP}, key=natural)):
                yield (
                    f"episodes of {game} were cut at {', '.join(others)} frames, and the random "
                    f"and human scores' at {_ANCHORS_CAP}, so its normalised scores may mislead."
                )

    def _group_notes(self) -> Iterable[str]:
        if keys := unnamed_differences(self.runs):
            yield f"the groups also differ in {', '.join(keys)}, which their names do not show."
        if len(budgets(self.groups)) > 1:
            yield "the groups were scored at different steps."
        for label, games in self.groups.items():
            ends = sorted(map(mean_step, games.values()))
            if games.keys() <= self.scale.ends.keys() and not same_step(ends[0], ends[-1]):
                yield f"{label} has games of {ends[0]:,} to {ends[-1]:,} steps in its aggregates."
            runs = [run for own in games.values() for run in own]
            commits = {run.commit[:8] for run in runs if run.commit}
            if len(commits) > 1 and not all(map(edits.records_imports, runs)):
                yield (
                    f"{label} pools runs of the commits {', '.join(sorted(commits))}, and some "
                    "are too old to have recorded the files that they imported."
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
                if steps and not same_step(steps[0], steps[-1]):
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
        if lacking := [run for run in self.runs if not run.curve]:
            yield f"no training episode has finished in {some_of(lacking)}, so there is no curve."


def _order(labelled: tuple[str, Record]) -> tuple[object, ...]:
    label, record = labelled
    return natural(label), game_of(record), natural(record.settings["seed"]), -record.step
