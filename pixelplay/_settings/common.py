"""The settings that every script has. The first line of a docstring heads a group in --help."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from pixelplay._catalog import families, wrapper_calls
from pixelplay._catalog.arguments import Arguments
from pixelplay._errors import UsageError
from pixelplay._reward_unit import RewardUnit
from pixelplay._running_statistics import RunningStatistics
from pixelplay._settings.fields import PIXEL_FAMILIES, declared, setting
from pixelplay._settings.layers import Layered
from pixelplay._system import ranks
from pixelplay._system.machine import allowed_cores
from pixelplay._types import GameInfo, Resolution

_GYMNASIUM = ("images", "grids", "vectors")
_PICTURE = ("--observation picture", lambda settings: "planes" not in settings.observation)
_RMSPROP = ("--optimizer rmsprop", lambda settings: settings.optimizer == "rmsprop")
_FALLING_LR = ("an --lr-end-fraction below 1", lambda settings: settings.uses_lr_steps)
_OUR_ENCODER = ("one of the suite's own encoders", lambda settings: ".py:" not in settings.network)
_EVALUATIONS = ("--eval-every", lambda settings: settings.eval_every)
_FIXED_REPEAT = (
    "a fixed repeat, and this agent picks its own",
    lambda settings: not learns_repeats(settings),
)


def shapes_input(name: str, values: Mapping[str, Any]) -> bool:
    """Whether this setting of the game must stay as it is, for a trained network to play."""
    sees_it = name in ("reward_scale", "reward_clip") and values.get("last_reward", False)
    return bool(sees_it or declared(GameSettings)[name].rules.fixed or name == "frame_skip")


def learns_repeats(settings: object) -> bool:
    return bool(getattr(settings, "learns_repeats", False))


# fmt: off


@dataclass(kw_only=True)
class GameSettings(metaclass=Layered):
    """The game."""

    env: str = setting("Breakout", "an Atari game, doom:SCENARIO, a Doom .cfg, flappy, boxes, a "
                       "Gymnasium id, or path/to/file.py:factory", fixed=True, code=True,
                       metavar="GAME")
    env_kwargs: Arguments = setting(
        Arguments(), "arguments of gymnasium.make or of the factory: Python literals, true, false "
        "or else text", fixed=True, families=_GYMNASIUM, metavar="KEY=VALUE")
    wrapper: tuple[str, ...] = setting(
        (), "Gymnasium wrappers, the innermost first: 'MODULE.NAME(KEY=VALUE)' or "
        "'FILE.py:NAME(KEY=VALUE)'", fixed=True, each=wrapper_calls.canonical, metavar="WRAPPER")
    protocol: str | None = setting(
        None, "short for a paper's rules of play and of evaluation; a flag beside it wins",
        choices=("nature", "sticky", "atari100k"), families=("atari",), launch=True,
        stands_for=lambda name: families.PROTOCOLS[name], shown_default="nature")
    full_action_space: bool = setting(False, "all 18 actions, not only those that the game uses",
                                      fixed=True, families=("atari",))
    game_mode: int | None = setting(None, "the cartridge's variant of the game", at_least=0,
                                    families=("atari",), shown_default="its first")
    difficulty: int | None = setting(None, "the console's difficulty switches", at_least=0,
                                     families=("atari",), shown_default="its first")
    observation: str = setting("auto", "how to read a Gymnasium game's array: as one picture, as "
                               "planes that are all kept (whose axis is guessed, first or last), "
                               "flat, or as the first release did",
                               choices=("auto", "picture", "planes", "planes-first", "planes-last",
                                        "vector", "legacy"),
                               fixed=True, families=_GYMNASIUM)
    input_scale: float | None = setting(None, "multiplies planes that are not brightnesses",
                                        above=0, fixed=True, families=("images", "grids"),
                                        shown_default="1, unless the game's first values pass 31")
    action_mask: bool = setting(False, "obey the game's action_mask, or its action_masks()",
                                fixed=True, families=_GYMNASIUM, shown_default="on if it gives one")
    isolate_games: bool = setting(False, "give every copy of the game a process of its own",
                                  families=_GYMNASIUM)
    frame_skip: int = setting(1, "frames that an action is held for, unless the agent picks "
                              "its own repeats", at_least=1, needs=_FIXED_REPEAT,
                              shown_default="4 for Atari and most of Doom, else 1")
    frame_stack: int = setting(4, "how many of the latest screens the network sees", at_least=1,
                               at_most=32, fixed=True,
                               shown_default="4; 1 for vectors, grids and stacks")
    stack_padding: str = setting("repeat", "what fills the stack before an episode's first screen",
                                 choices=("repeat", "zeros"), fixed=True, families=("atari",))
    resolution: Resolution | None = setting(
        None, "size of a screen as the network sees it", fixed=True,
        families=(*PIXEL_FAMILIES, "grids"), shown_default="84x84; 60x80 for Doom; a grid's own",
        metavar="HxW")
    crop: tuple[int, ...] = setting(
        (), "top,bottom,left,right: the rows and columns kept before resizing, ends excluded",
        at_least=0, fixed=True, families=("atari", "doom", "images", "grids"))
    color: bool = setting(False, "show the network colour, not grey", fixed=True,
                          families=(*PIXEL_FAMILIES, "grids"),
                          needs=_PICTURE)
    frame_pool: str = setting("last", "how a step's last two frames make its screen",
                              choices=("max", "mean", "last"), families=("atari",),
                              shown_default="max for Atari")
    sticky: float = setting(0.0, "probability in each frame that the previous action repeats",
                            at_least=0, at_most=1, families=("atari",), metavar="P",
                            shown_default="0; 0.25 for -v0 and -v5 ids")
    noop_max: int = setting(0, "most frames of doing nothing at the start of an episode",
                            at_least=0, families=("atari",), shown_default="30 for Atari")
    fire_reset: bool = setting(False, "press FIRE at the start and after a lost life",
                               families=("atari",), shown_default="on for Atari")
    life_loss_terminal: bool = setting(False, "a lost life ends the return, though not the game",
                                       families=("atari",), shown_default="on for Atari")
    max_episode_frames: int = setting(108_000, "cut an episode after this many frames",
                                      at_least=1, shown_default="the game's own, else 108000")
    reward_clip: bool = setting(False, "clip the learning reward to [-1, 1], after scaling",
                                replaces="normalize_rewards", shown_default="on for Atari")
    reward_scale: float = setting(1.0, "multiplies the learning reward", above=0,
                                  replaces="normalize_rewards",
                                  shown_default="1, or the Doom scenario's")
    game_variables: bool = setting(False, "give the network the scenario's game variables",
                                   fixed=True, families=("doom",), shown_default="on for Doom")
    variable_scales: tuple[float, ...] = setting((), "multiplies each of them", fixed=True,
                                                 families=("doom",), shown_default="by its name")
    last_actions: int = setting(0, "give the network this many of its last actions", at_least=0,
                                at_most=64, fixed=True)

    # No flag: it goes wherever the settings do, to every copy of a game that normalises.
    running_statistics: RunningStatistics | None = field(default=None, repr=False, compare=False)
    presets: ClassVar[str | None] = None  # the script whose presets these settings take

    @staticmethod
    def describe_game(name: str) -> GameInfo:
        """A game's family and its defaults. A script may have defaults of its own for some."""
        return families.describe(name)


@dataclass(kw_only=True)
class NetworkSettings:
    """The network."""

    network: str = setting("nature", "the encoder: its name, or FILE.py:NAME", fixed=True,
                           code=True)
    hidden_size: int | None = setting(None, "width of the dense layers", at_least=1,
                                      at_most=16_384, fixed=True, needs=_OUR_ENCODER,
                                      shown_default="the encoder's own")
    layer_norm: str = setting("off", "which layers get a LayerNorm before their ReLU",
                              choices=("off", "dense", "all"), fixed=True, needs=_OUR_ENCODER)
    widen_kernels: bool = setting(True, "widen a convolution's kernel where its stride would leave "
                                  "the last rows or columns unseen", fixed=True, needs=_OUR_ENCODER)
    center_input: bool = setting(False, "subtract the mean screen of early play and scale by "
                                 "its standard deviation, in place of dividing by 255", fixed=True)
    normalize_input: bool = setting(False, "centre and scale each number of a vector by its own "
                                    "mean and range in early play", fixed=True,
                                    families=("vectors",))
    init: str = setting("torch", "the encoder's first weights: PyTorch's, or He's, which are 2.4 "
                        "times as large and have no bias", choices=("torch", "he"), fixed=True,
                        needs=_OUR_ENCODER)
    init_from: str | None = setting(None, "start from those of this run's weights that fit",
                                    fixed=True, metavar="RUN")
    init_checkpoint: str = setting("latest", "which of that run's checkpoints", fixed=True,
                                   metavar="latest|best|STEP",
                                   needs=("--init-from", lambda settings: settings.init_from))
    freeze: str = setting("none", "the part of the network that does not learn",
                          choices=("none", "encoder"))


@dataclass(kw_only=True)
class OptimizerSettings:
    """The optimiser."""

    optimizer: str = setting("rmsprop", "the update rule",
                             choices=("adam", "adamw", "radam", "soap", "rmsprop", "adagrad",
                                      "sgd"),
                             resets="optimizer_eps")
    lr: float = setting(2.5e-4, "learning rate", above=0)
    lr_end_fraction: float = setting(1.0, "the learning rate falls linearly to this share of --lr",
                                     at_least=0, at_most=1)
    lr_steps: int | None = setting(None, "steps until it gets there", at_least=1, horizon=True,
                                   needs=_FALLING_LR)
    optimizer_eps: float | None = setting(
        None, "keeps the divisor above zero; under the root for rmsprop and adagrad", above=0,
        shown_default="the classic value for the optimiser; see --print-config",
        needs=("an --optimizer other than sgd", lambda settings: settings.optimizer != "sgd"))
    rmsprop_decay: float = setting(0.99, "decay of RMSProp's averages", at_least=0, below=1,
                                   needs=_RMSPROP)
    rmsprop_centered: bool = setting(False, "divide by the gradient's standard deviation",
                                     needs=_RMSPROP)
    rmsprop_initial: float = setting(0.0, "start of RMSProp's mean square", at_least=0,
                                     needs=_RMSPROP)
    weight_decay: float = setting(0.0, "L2 penalty, added to the gradient; adamw and soap "
                                  "shrink the weights directly", at_least=0)
    clip: float = setting(0.0, "limit on the gradient; 0 is none", at_least=0)
    clip_type: str = setting("global", "what the limit applies to: the norm of the whole gradient, "
                             "of each tensor or of each unit's weights, or each element",
                             choices=("global", "tensor", "unit", "value"),
                             needs=("--clip", lambda settings: settings.clip))

    classic_eps: ClassVar[dict[str, float]] = {
        "adam": 1e-8, "adamw": 1e-8, "radam": 1e-8, "soap": 1e-6, "rmsprop": 0.01, "adagrad": 0.01}

    def __post_init__(self) -> None:
        # The optimisers' values are orders of magnitude apart, so one default cannot serve all.
        self.optimizer_eps = self.optimizer_eps or self.classic_eps.get(self.optimizer)


@dataclass(kw_only=True)
class RunSettings:
    """The run."""

    preset: str | None = setting(None, "a named recipe", fixed=True, metavar="NAME",
                                 shown_default="fast for vectors and grids; else none, which is "
                                 "the classic settings")
    steps: int = setting(50_000_000, "the run's total steps, also on resume", at_least=1)
    episodes: int | None = setting(None, "also finish after this many episodes", at_least=1)
    max_minutes: float | None = setting(None, "save and stop after this long", above=0,
                                        launch=True)
    seed: int | None = setting(None, "seeds the weights, the games and all sampling", at_least=0,
                               shown_default="a random one, recorded")
    device: str = setting("auto", "auto, cpu, cuda, cuda:N or mps")
    threads: int | None = setting(None, "threads for the network's arithmetic", at_least=1,
                                  at_most=1024, launch=True,
                                  shown_default="the cores allowed, at most 8")
    game_processes: int | None = setting(
        None, "cores that play each worker's environments while it computes",
        at_least=0, at_most=1024, launch=True,
        shown_default="the spare cores on a GPU; on a CPU, 1 where that helps")
    cuda_graphs: bool = setting(True, "with one worker on a GPU, replay acting and updating as "
                                "CUDA graphs")
    precision: str = setting("auto", "of the encoder's arithmetic in training; auto is bfloat16 on "
                             "a GPU that has it", choices=("auto", "float32", "bfloat16"))
    num_envs: int = setting(1, "environments played at once, per worker", at_least=1,
                            at_most=4096, fixed=True)
    gamma: float = setting(0.99, "discount per step", at_least=0, at_most=1)
    run_dir: str | None = setting(None, "the run folder", launch=True, metavar="DIR",
                                  shown_default="a new folder under runs/")
    resume: str | None = setting(None, "carry on the run in this folder", launch=True,
                                 metavar="DIR")
    resume_if_exists: bool = setting(False, "carry on the run in --run-dir if there is one",
                                     launch=True)
    checkpoint: str | None = setting(
        None, "with --resume: the weights to --test, or to start a new --run-dir from",
        launch=True, metavar="latest|best|STEP")
    dry_run: bool = setting(False, "check the settings, the game, the memory and the disk, and "
                            "stop", launch=True)
    test: bool = setting(False, "with --resume: watch that run's agent in a window", launch=True)


@dataclass(kw_only=True)
class LogSettings:
    """Logs, checkpoints and evaluation."""

    log_every: int = setting(10_000, "steps between rows of progress.csv", at_least=1,
                             replaces="log_every_episodes")
    log_every_episodes: int | None = setting(None, "episodes between rows, in place of steps",
                                             at_least=1)
    log_file: str | None = setting(None, "also append what the run prints to this file",
                                   launch=True, metavar="FILE")
    wandb: str | None = setting(None, "mirror the settings and the logs to this Weights & Biases "
                                "project", launch=True, metavar="PROJECT")
    save_every: int = setting(250_000, "steps between checkpoints; 0 saves only on stopping",
                              at_least=0, replaces="save_every_episodes")
    save_every_episodes: int | None = setting(None, "episodes between them, in place of steps",
                                              at_least=1)
    keep_every: int = setting(0, "steps between weights that are kept for good; 0 is never",
                              at_least=0)
    eval_every: int = setting(250_000, "steps between evaluations, with one more at the end; "
                              "0 is never", at_least=0)
    eval_episodes: int = setting(10, "episodes in an evaluation", at_least=1,
                                 needs=_EVALUATIONS)
    eval_env: tuple[str, ...] = setting(
        (), "held-out games, which each evaluation also plays", metavar="GAME",
        each=lambda name: [families.canonical_name(name)], needs=_EVALUATIONS)
    eval_env_kwargs: Arguments = setting(
        Arguments(), "their arguments; alone, the run's own game with these changed",
        metavar="KEY=VALUE", needs=_EVALUATIONS)
    eval_video: bool = setting(False, "record an episode at each evaluation, in videos/",
                               needs=_EVALUATIONS)


@dataclass(kw_only=True)
class TrainingSettings(LogSettings, OptimizerSettings, NetworkSettings, GameSettings, RunSettings):
    """Rewards."""

    normalize_rewards: bool = setting(False, "divide the learning reward by a running measure of "
                                      "its size; --reward-scale and --reward-clip turn this off",
                                      fixed=True)
    reward_unit: RewardUnit = field(default_factory=RewardUnit, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.normalize_rewards = bool(self.normalize_rewards)

    @property
    def uses_lr_steps(self) -> bool:
        return self.lr_end_fraction < 1

    @property
    def on_cpu(self) -> bool:
        device = self.device.lower()
        return device == "cpu" or (device == "auto" and not torch.cuda.is_available())


@dataclass(kw_only=True)
class WorkerSettings(TrainingSettings):
    """Workers."""

    workers: int | None = setting(None, "learners that share the network; 1 repeats exactly from "
                                  "a seed", at_least=1, at_most=256,
                                  shown_default="the cores allowed, at most 16; 1 on a GPU or "
                                  "under torchrun")
    parallel: str = setting("auto", "lock-free processes, or threads with ordered updates; auto "
                            "takes processes for several workers on a CPU",
                            choices=("auto", "processes", "threads"))
    rollout: int = setting(5, "steps of each environment between updates", at_least=1,
                           at_most=10_000)
    return_lambda: float = setting(1.0, "lambda of the returns; 1 is the n-step return",
                                   at_least=0, at_most=1)
    shared_statistics: bool = setting(True, "workers share the optimiser's averages",
                                      needs=("several --workers", lambda s: s.workers > 1))
    num_envs: int = setting(None, "environments played at once, per worker", at_least=1,
                            at_most=4096, fixed=True, shown_default="16 over all the workers")

    steps: int = 80_000_000
    network: str = "nips"
    init: str = "he"

    def __post_init__(self) -> None:
        super().__post_init__()
        alone = not self.on_cpu or ranks.count() > 1
        self.workers = self.workers or (1 if alone else min(allowed_cores(), 16))
        self.num_envs = self.num_envs or max(1, 16 // self.workers)
        if self.optimizer == "soap" and self.workers > 1 and self.shared_statistics:
            raise UsageError("workers cannot share the bases of --optimizer soap. Add --workers 1 "
                             "or --no-shared-statistics.")
        if self.parallel == "processes" and not self.on_cpu:
            raise UsageError("--parallel processes is for a CPU. Use threads, or --device cpu.")

    @property
    def all_workers(self) -> int:
        """Over all ranks."""
        return (self.workers or 1) * ranks.count()

    def uses_processes(self, device: torch.device) -> bool:
        if self.parallel == "auto":
            return device.type == "cpu" and self.workers != 1
        return self.parallel == "processes"


# fmt: on


def describe_protocol(game: GameSettings, facts: dict[str, Any]) -> str:
    screen = (
        f"{game.resolution} {'colour' if game.color else 'grey'}" if game.resolution else "vectors"
    )
    if game.observation.startswith("planes"):
        screen = f"{game.resolution or 'unresized'} planes"
    sticky = f"sticky {game.sticky:g}" if game.sticky else "not sticky"
    if game.observation != "auto":  # a Gymnasium game, whose step may be anything
        own = facts.get("own_protocol")
        sticky = f"frames are the game's own steps{f' ({own})' if own else ''}"
    parts = [
        *game.env_kwargs.pairs,
        *(f"under {re.sub(r'^[^(]*[.:]', '', wrapper)}" for wrapper in game.wrapper),
        "learned repeats" if learns_repeats(game) else f"skip {game.frame_skip}",
        f"stack {game.frame_stack}" + " from zeros" * (game.stack_padding == "zeros"),
        screen,
        game.crop and f"crop {','.join(map(str, game.crop))}",
        sticky,
        game.full_action_space and "all 18 actions",
        game.game_mode is not None and f"mode {game.game_mode}",
        game.difficulty is not None and f"difficulty {game.difficulty}",
        game.action_mask and "action masks",
        game.noop_max and f"up to {game.noop_max} no-ops",
        game.fire_reset and "FIRE to start",
        game.life_loss_terminal and "a lost life ends the return",
        game.reward_scale != 1 and f"reward x {game.reward_scale:g}",
        game.reward_clip and "clipped rewards",
        getattr(game, "normalize_rewards", False) and "normalised rewards",
        f"cap {game.max_episode_frames:,} frames",
    ]
    return ", ".join(str(part) for part in parts if part)
