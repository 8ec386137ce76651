"""How much worse the runs do on their held-out games than on those that they trained on."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from pixelplay._report import statistics
from pixelplay._report.groups import Study
from pixelplay._report.records import EVALUATION, SCORE, STEP, Record

DEFINITION = (
    "The gap is a run's last evaluation on the game that it trained on, less that on the held-out "
    "game at the same step."
)


class Gap(NamedTuple):
    label: str
    game: str
    held_out_game: str
    runs: list[Record]
    trained: np.ndarray  # [seeds]
    held_out: np.ndarray  # [seeds]

    def row(self, resamples: int) -> dict[str, Any]:
        gaps = self.trained - self.held_out
        gap, low, high = map(
            float, statistics.bootstrap(statistics.mean, [gaps], resamples=resamples)
        )
        return {
            "group": self.label,
            "env": self.game,
            "held_out_env": self.held_out_game,
            "seeds": len(self.runs),
            "trained": float(self.trained.mean()),
            "held_out": float(self.held_out.mean()),
            "gap": gap,
            "low": low,
            "high": high,
            "steps": min(run.step for run in self.runs),
        }


def find(study: Study) -> list[Gap]:
    _tell_versions_apart(study)
    gaps = []
    for game in study.games:
        for label, runs in study.on(game).items():
            for name in dict.fromkeys(name for run in runs for name in run.held_out):
                pairs = [
                    (run, point[SCORE])
                    for run in runs
                    for point in run.held_out.get(name, ())
                    if point[STEP] == run.step and run.scored_by == EVALUATION
                ]
                if pairs:
                    having = [run for run, _ in pairs]
                    scores = np.array([(run.score, score) for run, score in pairs])
                    gaps.append(Gap(label, game, name, having, *scores.T))
                if len(pairs) < len(runs):
                    study.notes.append(
                        f"only {len(pairs)} of the {len(runs)} runs of {label} on {game} were "
                        f"evaluated on {name} at their end."
                    )
    return gaps


def _tell_versions_apart(study: Study) -> None:
    """A held-out game whose file was edited between runs is two games."""
    versions = {item for run in study.runs for item in run.held_out_versions.items()}
    counts = Counter(name for name, _ in versions)
    for run in study.runs:
        run.held_out = {
            f"{name}@{run.held_out_versions.get(name)}" if counts[name] > 1 else name: points
            for name, points in run.held_out.items()
        }
