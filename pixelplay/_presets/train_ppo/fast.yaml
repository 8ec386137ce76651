# Our recipe for a few CPU cores: a small network on a small, centred screen.
steps: 1.5M
num_envs: 16
rollout: 32
epochs: 2
minibatches: 4
clip_range: 0.2
return_lambda: 0.9
layer_norm: dense
init: torch
lr: 1e-3
lr_end_fraction: 0.05
center_policy_gradient: true
save_every: 100k

pixels:
  network: small
  resolution: 42x42
  center_input: true

doom:  # keeps each scenario's reward scale, with which it scores more than with normalised rewards
  resolution: 30x40

images:
  normalize_rewards: true

grids:
  steps: 500k
  normalize_rewards: true

vectors:
  steps: 300k
  normalize_rewards: true
  normalize_input: true
  lr_end_fraction: 0.02
  rollout: 64
  epochs: 8
  return_lambda: 0.95
  gamma: 0.995

flappy:
  frame_skip: 3
