"""Score, watch or record a trained agent. Nothing in its run folder is changed."""

import contextlib
import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import envs
import models
from pixelplay import Decision, Episode, GameSettings, Observation, Step, UsageError, setting
from pixelplay._compute.devices import choose_device, tune_process
from pixelplay._errors import exit_status
from pixelplay._games.trust import require_trusted, trust
from pixelplay._paths import writable_file
from pixelplay._play.baselines import FixedPolicy
from pixelplay._play.evaluation import Policy, play, score_summary
from pixelplay._play.overlay import Overlay
from pixelplay._play.trace import Trace
from pixelplay._play.video import Video, check_video_name
from pixelplay._play.window import Window, WindowClosed
from pixelplay._run import folder
from pixelplay._run.checkpoints import read_weights
from pixelplay._run.console import describe_protocol, plural, say, warn
from pixelplay._run.weights import unpack_weights
from pixelplay._settings.fields import declared, recorded
from pixelplay._settings.files import parse_mapping, read_mapping
from pixelplay._settings.flags import Parser
from pixelplay._settings.layers import instantiate

# fmt: off


@dataclass(kw_only=True)
class Settings(GameSettings):
    """Testing."""

    policy: str = setting("agent", "who plays; random and noop need no run",
                          choices=("agent", "random", "noop"))
    checkpoint: str = setting("latest", "which weights", metavar="latest|best|STEP")
    episodes: int | None = setting(None, "how many to play", at_least=1,
                                   shown_default="10; 1 with --watch or --video")
    seed: int = setting(0, "seeds the game and the policy", at_least=0)
    epsilon: float | None = setting(None, "chance of a random action", at_least=0, at_most=1,
                                    shown_default="the run's --eval-epsilon, else 0")
    greedy: bool = setting(False, "always take the best or likeliest action")
    watch: bool = setting(False, "show the game in a window")
    video: str | None = setting(None, "record every episode to an .mp4 or .gif", metavar="FILE")
    overlay: bool = setting(False, "show the score, value, action, repeat and option")
    json: str | None = setting(None, "write the scores and the protocol", metavar="FILE")
    trace: str | None = setting(None, "write a row for each step", metavar="FILE.npz")
    device: str = setting("cpu", "auto, cpu, cuda, cuda:N or mps")
    threads: int = setting(1, "threads for the network's arithmetic", at_least=1, at_most=1024)


# fmt: on


def test(asked: dict[str, Any]) -> None:
    """`asked` holds the settings that the user gave, and the run folder under `run`."""
    asked = dict(asked)
    run = Path(asked.pop("run")).expanduser() if "run" in asked else None
    settings = _resolve(run, asked)
    video_path, json_path, trace_path = (
        writable_file(name) if name is not None else None
        for name in (settings.video, settings.json, settings.trace)
    )
    outputs = [path.resolve() for path in (video_path, json_path, trace_path) if path]
    if len(set(outputs)) < len(outputs) or (run and (run / folder.META).resolve() in outputs):
        raise UsageError(f"each output needs a file of its own, and not the run's {folder.META}.")
    if video_path:
        check_video_name(video_path)
    tune_process(settings.threads)
    shown = settings.watch or video_path is not None
    if settings.overlay and not shown:
        raise UsageError("--overlay is drawn on the game's picture: add --video FILE or --watch.")
    trace = Trace(settings.frame_skip)
    finished: list[Episode] = []
    pictures: list[np.ndarray] = []  # the frames of the step being played
    viewers: list[Window | Video] = []

    def on_step(observation: Observation, decision: Decision, step: Step, _: np.ndarray) -> None:
        overlay.describe(decision, step)
        frames = map(overlay.draw, pictures) if settings.overlay else pictures
        for picture, viewer in itertools.product(frames, viewers):
            viewer.add(picture)
        pictures.clear()
        if trace_path:
            trace.add(observation, decision, step)
        for episode in step.episodes:
            finished.append(episode)
            say(
                f"episode {len(finished)}: score {episode.score:g}, {episode.steps:,} steps, "
                f"{episode.frames:,} frames, {episode.end}"
            )

    # One environment, so an episode is the same whether or not it is recorded.
    with contextlib.ExitStack() as stack, contextlib.suppress(WindowClosed):
        games = envs.make(settings, 1, settings.seed, pictures.append if shown else None)
        stack.enter_context(games)
        policy = _policy(settings, run, games)
        environment = games.environments[0]
        overlay = Overlay(environment, settings.frame_skip)
        if settings.watch:
            viewers.append(Window(settings.env, environment.frames_per_second))
        if video_path:
            viewers.append(Video(video_path, environment.frames_per_second))
        for viewer in viewers:
            stack.callback(viewer.close)
        say(f"{settings.env}: {describe_protocol(settings)}")
        for path in outputs:
            path.parent.mkdir(parents=True, exist_ok=True)
        count = settings.episodes or (1 if shown else 10)
        rng = np.random.default_rng(settings.seed)
        play(policy, games, count, rng, settings.epsilon or 0.0, settings.greedy, on_step)

    if finished:
        scores = score_summary(finished)
        say(
            f"mean {scores['mean']:.2f}, std {scores['std']:.2f} "
            f"over {plural(len(finished), 'episode')}"
        )
        if json_path:
            json_path.write_text(json.dumps(_report(settings, finished), indent=2) + "\n")
    if trace_path:
        trace.save(trace_path)
    if video_path:
        say(f"video: {video_path}")


def _resolve(run: Path | None, asked: dict[str, Any]) -> Settings:
    """Flags over the run's own protocol, over the defaults of the game's family."""
    is_agent = asked.get("policy", "agent") == "agent"
    if run is None and is_agent:
        raise UsageError("name a run folder, or use --policy random --env GAME.")
    if "checkpoint" in asked and not is_agent:
        raise UsageError("--checkpoint picks an agent's weights; leave it out, or --policy.")
    if asked.get("greedy") and asked.get("epsilon"):
        raise UsageError("--greedy means no random actions; leave it out, or --epsilon.")
    known, saved = declared(GameSettings), {}
    if run is not None:
        folder.read_meta(run)
        texts = read_mapping(run / folder.CONFIG)
        wanted = {name: text for name, text in texts.items() if name in known}
        if is_agent and "eval_epsilon" in texts and not asked.get("greedy"):
            wanted["epsilon"] = texts["eval_epsilon"]
        saved = parse_mapping(wanted, Settings, run / folder.CONFIG)
        if "env" not in asked:
            require_trusted(saved.get("env", ""), run)

    game = envs.describe((saved | asked).get("env", known["env"].default))
    if "env" in asked:
        trust(game.name)
    if not game.answers_to(saved.get("env", game.name)):
        # Another game keeps its own rules, and is shown to the network in the run's way.
        saved = {
            name: value
            for name, value in saved.items()
            if name not in known or known[name].rules.fixed or name == "frame_skip"
        }
    return instantiate(Settings, game, [saved, asked])


def _policy(settings: Settings, run: Path | None, games: envs.Batch) -> Policy:
    if settings.policy != "agent" or run is None:
        return FixedPolicy(games.spec.num_actions, 0 if settings.policy == "noop" else None)
    weights = read_weights(run, settings.checkpoint, warn)
    network = models.build(games.spec, models.Architecture(**weights["architecture"]))
    unpack_weights(network, weights)
    network.to(choose_device(settings.device))
    say(f"{run} at step {weights['step']:,}, epsilon {settings.epsilon or 0:g}")
    return network


def _report(settings: Settings, episodes: list[Episode]) -> dict[str, Any]:
    scores = score_summary(episodes)
    protocol = recorded(settings, GameSettings)
    played = {name: getattr(settings, name) for name in ("policy", "seed", "greedy")}
    return {
        "env": protocol.pop("env"),
        "protocol": protocol | played | {"epsilon": settings.epsilon or 0.0},
        "mean": scores["mean"],
        "std": scores["std"],
        "episodes": [
            {name: getattr(episode, name) for name in ("score", "steps", "frames", "end")}
            for episode in episodes
        ],
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("test_agent", Settings, __doc__)
    parser.usage = "%(prog)s [RUN] [flags]"
    parser.add_argument("run", nargs="?", metavar="RUN", help="a run folder")
    return exit_status(lambda: test(parser.given(argv)))


if __name__ == "__main__":
    sys.exit(main())
