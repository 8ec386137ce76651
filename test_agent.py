"""Score, watch or record a trained agent. Nothing in its run folder is changed."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pixelplay import Agent, GameSettings, UsageError, load, setting
from pixelplay._agent import packing
from pixelplay._agent.loading import protocol_of
from pixelplay._errors import exit_status
from pixelplay._paths import writable_file
from pixelplay._run.places import locate
from pixelplay._settings.flags import Parser
from pixelplay._system.devices import tune_process
from pixelplay._system.machine import allowed_cores
from pixelplay.scripts import envs

_GAME_SETTINGS = {field.name for field in dataclasses.fields(GameSettings) if field.metadata}
_OUTPUTS = ("video", "json", "trace", "export")
_HOW_TO_PLAY = (
    "seed",
    "epsilon",
    "greedy",
    "watch",
    "video",
    "overlay",
    "saliency",
    "show_input",
    "trace",
    "num_envs",
)

# fmt: off


@dataclass(kw_only=True)
class Settings(GameSettings):
    """Testing."""

    policy: str = setting("agent", "who plays; random and noop need no run",
                          choices=("agent", "random", "noop"))
    checkpoint: str = setting("latest", "which weights", metavar="latest|best|STEP")
    script: str | None = setting(None, "the run's own script, if it has moved or is new here",
                                 metavar="FILE.py")
    network: str | None = setting(None, "likewise, its own encoder", code=True,
                                  metavar="FILE.py:NAME")
    episodes: int | None = setting(None, "how many to play", at_least=1,
                                   shown_default="the protocol's, else 10; 1 with --watch or "
                                   "--video; 0 with --export")
    seed: int = setting(0, "seeds the game and the policy", at_least=0)
    epsilon: float | None = setting(None, "probability of a random action", at_least=0, at_most=1,
                                    shown_default="the run's --eval-epsilon, else 0")
    greedy: bool = setting(False, "always take the best or most probable action")
    watch: bool = setting(False, "show the game in a window")
    video: str | None = setting(None, "record every episode to an .mp4 or .gif", metavar="FILE")
    overlay: bool = setting(False, "show the score, value, action, repeat and option")
    saliency: bool = setting(False, "light up the pixels that the agent's value depends on")
    show_input: bool = setting(False, "show the network's input beside the game")
    pack: str | None = setting(None, "write a small folder to share: weights, settings, code, "
                               "score and video", metavar="DIR")
    export: str | None = setting(None, "write the network as ONNX, checked against PyTorch",
                                 metavar="FILE.onnx")
    json: str | None = setting(None, "write the scores and the protocol", metavar="FILE")
    trace: str | None = setting(None, "write a row for each step", metavar="FILE.npz")
    device: str = setting("cpu", "auto, cpu, cuda, cuda:N or mps")
    num_envs: int = setting(8, "copies of the game, each with its own seed and share of the "
                            "episodes", at_least=1, at_most=4096)
    threads: int | None = setting(None, "cores that play those copies; the scores are the same on "
                                  "any number", at_least=1, at_most=1024,
                                  shown_default="the cores allowed")


# fmt: on


def test(asked: dict[str, Any]) -> None:
    """`asked` holds the settings that the user gave, and the run folder under `run`."""
    asked = dict(asked)
    run = locate(asked.pop("run")) if "run" in asked else None
    settings = Settings(**{name: asked[name] for name in asked.keys() - _GAME_SETTINGS})
    _refuse_conflicts(settings, run, asked)
    tune_process(1)
    agent = _agent(settings, run, asked)

    if run and settings.pack:
        packing.require_packable(agent, run)
    if settings.export:
        error = agent.export(settings.export)
        print(f"{settings.export}: onnxruntime gives PyTorch's outputs to within {error:.1e}")
    shown = settings.watch or settings.video
    wants_scores = settings.episodes or settings.json or settings.trace or settings.pack
    if settings.export and not (shown or wants_scores):
        return
    how = {name: getattr(settings, name) for name in _HOW_TO_PLAY}
    usual = envs.PROTOCOLS.get(asked.get("protocol", ""), {}).get("eval_episodes", 10)
    cores = min(settings.threads or allowed_cores(), allowed_cores())
    report = agent.play(settings.episodes or (1 if shown else usual), cores=cores, **how)
    if report and run and settings.pack:
        script = Path(settings.script).expanduser().resolve() if settings.script else None
        target = Path(settings.pack).expanduser()
        packing.write_pack(target, run, settings.checkpoint, agent, report, script)
    if report and settings.json:
        report["protocol"]["policy"] = settings.policy
        path = Path(settings.json).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        without_nan = json.loads(json.dumps(report), parse_constant=lambda _: None)
        path.write_text(json.dumps(without_nan, indent=2) + "\n")


def _refuse_conflicts(settings: Settings, run: Path | None, asked: dict[str, Any]) -> None:
    if run is None and settings.policy == "agent":
        raise UsageError("name a run folder, or use --policy random --env GAME.")
    for name in ("checkpoint", "export", "saliency", "pack"):
        if name in asked and settings.policy != "agent":
            raise UsageError(f"--{name} needs an agent's weights; leave it out, or --policy.")
    if settings.greedy and settings.epsilon:
        raise UsageError("--greedy means no random actions; leave it out, or --epsilon.")
    if settings.pack:
        packing.require_room(Path(settings.pack).expanduser())
    named = (asked[name] for name in _OUTPUTS if asked.get(name) is not None)
    outputs = [writable_file(name).resolve() for name in named]
    if len(set(outputs)) < len(outputs):
        raise UsageError("each output needs a file of its own.")


def _agent(settings: Settings, run: Path | None, asked: dict[str, Any]) -> Agent:
    game = {name: asked[name] for name in asked.keys() & _GAME_SETTINGS}
    if run is None:
        return Agent.baseline(settings.policy, GameSettings(**game))
    if settings.policy != "agent":
        return Agent.baseline(settings.policy, protocol_of(run, **game))
    own = {"network": settings.network} if settings.network else {}
    agent = load(run, settings.checkpoint, settings.device, script=settings.script, **own, **game)
    print(f"{run} at step {agent.step:,}")
    return agent


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("test_agent", Settings, __doc__)
    parser.usage = "%(prog)s [RUN] [flags]"
    parser.add_argument(
        "run",
        nargs="?",
        metavar="RUN",
        help="a run folder, a pack, pretrained:NAME or hf://OWNER/NAME",
    )
    return exit_status(lambda: test(parser.given(argv)))


if __name__ == "__main__":
    sys.exit(main())
