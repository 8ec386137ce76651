"""Rainbow's `fast` on the 26 Atari games with sticky actions, a core for each run.

It is a sweep, so the same command carries on after an interruption. It ends with a report, and with
the human-normalised interquartile mean of all games and of those that the recipe was not tuned on:
of the last evaluations, and of the training means that can be set beside Dopamine's.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from measuring import command, machine, save

from pixelplay._report import records
from pixelplay._report.comparisons import Comparison
from pixelplay._report.groups import Study
from pixelplay._report.measures import DOPAMINES, EVALUATIONS, Measure
from pixelplay._report.statistics import interquartile_mean

_RECIPE = "--preset fast --protocol sticky --device cpu --eval-every 1M --eval-episodes 32"
# Screening keeps to these, so that the other 13 of the 26 stay unseen.
TUNED_ON = """Alien Breakout Seaquest Gopher MsPacman Assault KungFuMaster Qbert Pong BattleZone
CrazyClimber Kangaroo Boxing""".split()  # noqa: SIM905


def _normalised_scores(report: Path, ignore_edits: bool, measure: Measure) -> dict[str, np.ndarray]:
    """Each game's, over its seeds."""
    study = Study(records.read(report / records.FILE), [], {}, [], ignore_edits)
    comparison, lengths = Comparison(study, measure), {run.step for run in study.runs}
    whole = all(run.finished and measure.score(run) is not None for run in study.runs)
    if len(study.groups) > 1 or len(lengths) > 1 or not whole:
        sys.exit(f"These are not finished runs of one recipe and one length. See {report}.")
    (label,) = study.groups
    scores = {
        game: study.scale.normalised(game, comparison.scores(label, game)) for game in study.games
    }
    return {game: seeds for game, seeds in scores.items() if seeds is not None}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the runs and the report")
    add("--games", nargs="+", default=["atari26"])
    add("--seeds", nargs="+", default=["21"], help="the default was not tuned on")
    add("--steps", default="500k")
    add("--change", default="", help="flags for every run, as in --change='--n-step 3'")
    add("--beside", nargs="+", default=[], metavar="RUNS", help="other games, run elsewhere")
    add("--ignore-edits", action="store_true", help="as report.py's")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    results, runs, report = machine(), arguments.out / "runs", arguments.out / "report"
    grid = ["--env", *arguments.games, "--seeds", *arguments.seeds, "--cores-per-run", "1"]
    recipe = [*_RECIPE.split(), "--steps", arguments.steps, *shlex.split(arguments.change)]
    reporting = "--baseline dopamine-rainbow" + " --ignore-edits" * arguments.ignore_edits
    for words in (
        command("sweep", "train_rainbow --out", runs, *grid, "--", *recipe),
        command("report", f"{reporting} --out", report, runs, *arguments.beside),
    ):
        if status := subprocess.run(words).returncode:
            return status

    for measure in (EVALUATIONS, DOPAMINES):
        scores = _normalised_scores(report, arguments.ignore_edits, measure)
        untuned = {game: seeds for game, seeds in scores.items() if game not in TUNED_ON}
        found: dict[str, object] = {game: seeds.tolist() for game, seeds in scores.items()}
        for name, games in {"all": scores, "untuned": untuned}.items():
            if games:
                found[name] = iqm = float(interquartile_mean(list(games.values())))
                print(f"{measure!s:26}{name:9}{len(games):3} games, interquartile mean {iqm:.2f}")
        results |= found if measure == EVALUATIONS else {str(measure): found}
    save(results, arguments.json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
