# Our recipe for a few CPU cores: a small network on a small, centred screen.
steps: 1M
num_options: 4
shared_heads: true
own_head_scale: 0.2
delib_cost: 0.0003
num_envs: 16
layer_norm: dense
init: torch
optimizer: adam
lr: 1e-3
lr_end_fraction: 0.1
optimizer_eps: 1e-5
return_lambda: 0.8
entropy_weight: 0.005
center_policy_gradient: true
clip: 2.5
clip_type: global
log_every: 10k
save_every: 100k

pixels:
  network: small
  resolution: 42x42
  center_input: true

atari:
  steps: 1.5M

doom:
  normalize_rewards: true
  resolution: 30x40
  num_envs: 8
  own_head_scale: 1
  entropy_weight: 0.01
  center_policy_gradient: false
  num_options: 8
  delib_cost: 0.01

images:
  normalize_rewards: true
  log_barrier: 0.03  # or the policy settles before it has seen what a small cue means

grids:
  steps: 500k
  normalize_rewards: true

vectors:
  steps: 300k
  normalize_rewards: true
  normalize_input: true
  lr_end_fraction: 0.02

flappy:
  frame_skip: 3
