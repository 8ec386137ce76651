"""Draws the figures of docs/results.md from run folders: a panel for each game and column."""

import argparse
import csv
from pathlib import Path

import numpy as np
import yaml
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_BINS = 25


def _read(run: Path, table: str, column: str) -> np.ndarray:
    """[rows, 2]: the step and the value."""
    with (run / f"{table}.csv").open() as file:
        return np.array([(row["step"], row[column]) for row in csv.DictReader(file)], float)


def _binned(points: np.ndarray) -> np.ndarray:
    """The mean point in each of equal stretches of steps."""
    bins = np.ceil(points[:, 0] / points[-1, 0] * _BINS)
    return np.array([points[bins == index].mean(0) for index in np.unique(bins)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.png")
    parser.add_argument("--label", default="seed", help="the setting that tells the runs apart")
    parser.add_argument("--columns", nargs="+", default=["score"], help="of episodes.csv")
    arguments = parser.parse_args()

    configs = {run: yaml.safe_load((run / "config.yaml").read_bytes()) for run in arguments.runs}
    games = dict.fromkeys(config["env"] for config in configs.values())
    panels = [(game, column) for game in games for column in arguments.columns]
    width = min(2, len(panels))
    height = -(-len(panels) // width)
    figure = Figure(figsize=(1 + 4 * width, 3.2 * height), layout="constrained")
    for index, (game, column) in enumerate(panels, 1):
        axes = figure.add_subplot(height, width, index, title=game, xlabel="steps")
        axes.set_ylabel(column.replace("_", " "))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        for run in (run for run, config in configs.items() if config["env"] == game):
            label = f"{arguments.label.replace('_', ' ')} {configs[run][arguments.label]}"
            (line,) = axes.plot(*_binned(_read(run, "episodes", column)).T, label=label)
            if column == "score":
                axes.plot(*_read(run, "evaluations", "mean").T, "o", color=line.get_color())
        axes.legend()
    figure.savefig(arguments.out, dpi=90)


if __name__ == "__main__":
    main()
