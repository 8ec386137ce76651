"""What `envs.py` and `adapters.py` stand on: finding and starting games, and using many cores."""

from pixelplay._atari_names import atari_games, find_rom
from pixelplay._games import doom_config, doom_engine
from pixelplay._games.doom_actions import action_set
from pixelplay._games.gym_loading import load_gym_env, own_time_limit, shows_images
from pixelplay._games.gym_wrappers import OwnScore, is_vizdoom, layers, normalizers, score_wrapper
from pixelplay._games.isolation import start_apart_if_needed
from pixelplay._games.split_batch import SplitBatch
from pixelplay._games.stepping import Stepper
from pixelplay._paths import hashes
from pixelplay._running_statistics import moments_of
from pixelplay._system.global_streams import GlobalStreams
from pixelplay._system.machine import own_cores
from pixelplay._system.user_code import split_reference

canonical_doom_name = doom_config.canonical_name
doom_defaults = doom_config.scenario_defaults
doom_map_defaults = doom_config.map_defaults
doom_variable_scale = doom_config.default_scale
is_doom = doom_config.is_doom
load_doom_scenario = doom_config.load_scenario
refuse_near_doom_names = doom_config.refuse_near_misses
DoomEngine = doom_engine.Engine
DoomScenario = doom_config.Scenario
doom_errors = doom_engine.engine_errors
prepare_for_doom_engines = doom_engine.prepare_for_engines

__all__ = [
    "DoomEngine",
    "DoomScenario",
    "GlobalStreams",
    "OwnScore",
    "SplitBatch",
    "Stepper",
    "action_set",
    "atari_games",
    "canonical_doom_name",
    "doom_defaults",
    "doom_errors",
    "doom_map_defaults",
    "doom_variable_scale",
    "find_rom",
    "hashes",
    "is_doom",
    "is_vizdoom",
    "layers",
    "load_doom_scenario",
    "load_gym_env",
    "moments_of",
    "normalizers",
    "own_cores",
    "own_time_limit",
    "prepare_for_doom_engines",
    "refuse_near_doom_names",
    "score_wrapper",
    "shows_images",
    "split_reference",
    "start_apart_if_needed",
]
