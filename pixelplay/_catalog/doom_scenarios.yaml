# Defaults of the bundled scenarios. Rewards are scaled so that returns are near 1.
scenarios:
  basic: {reward_scale: 0.01}
  basic_audio: {reward_scale: 0.01}
  basic_notifications: {reward_scale: 0.01}
  learning: {reward_scale: 0.01}
  rocket_basic: {reward_scale: 0.01}
  simpler_basic: {reward_scale: 0.01}
  deadly_corridor: {reward_scale: 0.01}
  take_cover: {reward_scale: 0.01}
  health_gathering: {reward_scale: 0.01, frame_skip: 10}
  health_gathering_supreme: {reward_scale: 0.01, frame_skip: 10}

# Bundled files that are not single-player games which can run as they are.
unplayable:
  cig: is a multiplayer scenario
  multi: is a multiplayer scenario
  multi_duel: is a multiplayer scenario
  doom: needs the commercial doom.wad; name it in a .cfg of your own
  doom2: needs the commercial doom2.wad; name it in a .cfg of your own
  oblige: has no map of its own; name a generated one in a .cfg of your own

# Default scales of game variables, by the start of their names; the first match counts.
variable_scales:
  SELECTED_WEAPON_AMMO: 0.02
  AMMO: 0.02
  SELECTED_WEAPON: 0.1
  WEAPON: 1
  ATTACK_READY: 1
  ON_GROUND: 1
  POSITION: 0.001
  "": 0.01
