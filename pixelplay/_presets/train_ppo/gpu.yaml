# `fast` for one GPU and many cores: the full screen, and four times the environments.
extends: fast
steps: 10M
num_envs: 64
epochs: 3
return_lambda: 0.95
lr: 5e-4
log_every: 50k
save_every: 1M
eval_every: 500k

pixels:
  network: nature
  resolution: 84x84

atari:
  game_groups: 2

doom:
  resolution: 60x80
