"""Which runs are seeds of one experiment, what to call it, and how the experiments compare."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pixelplay._atari_names import anchor_scores, find_rom, title
from pixelplay._report import statistics
from pixelplay._report.records import TRAINING, Record
from pixelplay._report.statistics import Interval
from pixelplay._settings.common import GameSettings, LogSettings
from pixelplay._settings.fields import declared

# These say which run it is, where it ran and what it logged, and not what was learned.
_INCIDENTAL = {
    "env",
    "seed",
    "device",
    "cuda_graphs",
    "parallel",
    "isolate_games",
    *declared(LogSettings),
}
_PROTOCOL = [name for name in declared(GameSettings) if name not in _INCIDENTAL] + ["eval_epsilon"]
_ANCHORS_CAP = "108000"  # frames in an episode, when the random and human scores were taken
_THRESHOLDS = 101
_MOST_COMPARED = 8  # groups, of which every pair is compared; past it, each with the first


def game_of(record: Record) -> str:
    """One name for a game, however it was spelt."""
    name = record.settings["env"]
    if rom := find_rom(name):
        return title(rom.id)
    return "doom:" + name[5:].lower() if name.lower().startswith("doom:") else name


def anchors(game: str) -> tuple[float, float] | None:
    """The scores of random and of human play, for the 57 Atari games that have them."""
    rom = find_rom(game)
    return anchor_scores().get(rom.id) if rom else None


def normalised(game: str, scores: np.ndarray) -> np.ndarray | None:
    """0 is random play and 1 is human."""
    ends = anchors(game)
    return (scores - ends[0]) / (ends[1] - ends[0]) if ends else None


class Study:
    """`groups[label][game]` lists runs that differ only in their seed."""

    def __init__(self, records: list[Record], left_out: list[str]) -> None:
        self.notes = [f"{name} has no finished episode yet, and is left out." for name in left_out]
        self.groups: dict[str, dict[str, list[Record]]] = {}
        labelled = sorted(zip(_labels(records), records, strict=True), key=_order)
        for label, record in labelled:
            self._add(label, record)
        self.runs = [
            run for games in self.groups.values() for runs in games.values() for run in runs
        ]
        self.games = sorted({game for games in self.groups.values() for game in games})
        self.notes += [*self._protocol_notes(), *self._seed_notes(), *self._scoring_notes()]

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

    def _protocol_notes(self) -> Iterable[str]:
        for game in self.games:
            firsts = [runs[0] for runs in self.on(game).values()]
            # Scripts without an evaluation epsilon do not differ from those with one.
            having = {key: [run for run in firsts if key in run.settings] for key in _PROTOCOL}
            if keys := [key for key, runs in having.items() if _differ(runs, key)]:
                yield (
                    f"runs on {game} have different protocols ({', '.join(keys)}). They are not "
                    "pooled, and their scores are not directly comparable."
                )
            caps = {run.settings.get("max_episode_frames", _ANCHORS_CAP) for run in firsts}
            if anchors(game) and (others := sorted(caps - {_ANCHORS_CAP}, key=_natural)):
                yield (
                    f"episodes of {game} were cut at {', '.join(others)} frames, and the random "
                    f"and human scores' at {_ANCHORS_CAP}, so its normalised scores may mislead."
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
                        f"missing: {', '.join(sorted(missing, key=_natural))}."
                    )

    def _scoring_notes(self) -> Iterable[str]:
        for run in self.runs:
            if not run.finished:
                yield f"{run.name} is unfinished, and is scored at step {run.step:,}."
            if run.scored_by == TRAINING:
                yield f"{run.name} has no evaluation, and is scored by its last training episodes."


def _value(record: Record, key: str) -> str | None:
    value = record.settings.get(key)
    # A schedule that spans the run says nothing that `steps` does not.
    return "steps" if key.endswith("_steps") and value == record.settings.get("steps") else value


def _differ(records: list[Record], key: str) -> bool:
    return len({_value(record, key) for record in records}) > 1


def _labels(records: list[Record]) -> list[str]:
    """The script, if there are several, and the fewest settings that tell its runs apart."""
    by_script = defaultdict(list)
    for record in records:
        by_script[record.script].append(record)
    keys = {script: _telling_keys(runs) for script, runs in by_script.items()}
    labels = []
    for record in records:
        shown = {key: record.settings.get(key, "unrecorded") for key in keys[record.script]}
        parts = [f"{key}={_spelt(value)}" for key, value in shown.items()]
        labels.append(" ".join([record.script] * (len(keys) > 1 or not parts) + parts))
    return labels


def _spelt(value: str) -> str:
    return "none" if value in ("null", "") else re.sub(r"(?<=\d)\.0(?=$|e)", "", value)


def _telling_keys(records: list[Record]) -> list[str]:
    """Settings are compared within a game, and across Atari, whose games are aggregated.

    Between other games they differ by themselves, as a Doom scenario's frame skip does.
    """
    circles = defaultdict(list)
    for record in records:
        game = game_of(record)
        circles["atari" if find_rom(game) else game].append(record)
    names = dict.fromkeys(key for record in records for key in record.settings)
    chosen: list[str] = []
    parts = list(circles.values())
    for key in dict.fromkeys(["preset", *_PROTOCOL, *names]):
        if key not in _INCIDENTAL and any(_differ(part, key) for part in parts):
            chosen.append(key)
            parts = [piece for part in parts for piece in _split(part, key)]
    return chosen


def _split(records: list[Record], key: str) -> list[list[Record]]:
    pieces = defaultdict(list)
    for record in records:
        pieces[_value(record, key)].append(record)
    return list(pieces.values())


def _natural(text: str) -> list[tuple[str, float]]:
    """An order in which 2 comes before 10, and 1e-4 before 0.01."""
    parts = re.findall(r"(\D*)(\d+\.?\d*(?:e-?\d+)?)?", text)
    return [(word, float(number or 0)) for word, number in parts]


def _order(labelled: tuple[str, Record]) -> tuple[object, ...]:
    label, record = labelled
    return _natural(label), game_of(record), _natural(record.settings["seed"]), -record.step


class Aggregates(NamedTuple):
    """Human-normalised statistics are over `games`, which all of their groups have played."""

    games: list[str]
    summaries: dict[str, dict[str, Interval]]  # by group, then by statistic
    thresholds: np.ndarray
    profiles: dict[str, Interval]
    improvements: dict[tuple[str, str], tuple[int, Interval]]  # with the number of games shared


def aggregate(study: Study, resamples: int) -> Aggregates:
    played = {
        label: {game for game in games if anchors(game)} for label, games in study.groups.items()
    }
    # The widest set of games that a group has, so that one small group does not shrink it for all.
    widest = max(played.values(), key=len)
    games = sorted(widest)
    scores: dict[str, statistics.Scores] = {}
    for label in (label for label in played if games and played[label] >= set(games)):
        scores[label] = [np.asarray(normalised(game, study.scores(label, game))) for game in games]
    for label in (label for label in played if played[label] and label not in scores):
        lacking = ", ".join(sorted(set(games) - played[label]))
        study.notes.append(f"{label} lacks {lacking}, so it is not in the normalised aggregates.")

    bootstrap = functools.partial(statistics.bootstrap, resamples=resamples)
    everything = np.concatenate([[0, 1], *(game for each in scores.values() for game in each)])
    thresholds = np.linspace(everything.min() - 0.01, everything.max(), _THRESHOLDS)
    measures = {
        "IQM": statistics.interquartile_mean,
        "median": statistics.median,
        "mean": statistics.mean,
    }
    pairs = list(itertools.combinations(study.groups, 2))
    if len(study.groups) > _MOST_COMPARED:
        pairs = pairs[: len(study.groups) - 1]
    improvements = {}
    for baseline, label in pairs:
        if shared := sorted(study.groups[label].keys() & study.groups[baseline].keys()):
            sides = ([study.scores(side, game) for game in shared] for side in (label, baseline))
            interval = bootstrap(statistics.probability_of_improvement, *sides)
            improvements[label, baseline] = len(shared), interval
    return Aggregates(
        games=games,
        summaries={
            label: {name: bootstrap(measure, each) for name, measure in measures.items()}
            for label, each in scores.items()
        },
        thresholds=thresholds,
        profiles={
            label: bootstrap(functools.partial(statistics.profile, thresholds=thresholds), each)
            for label, each in scores.items()
        },
        improvements=improvements,
    )
