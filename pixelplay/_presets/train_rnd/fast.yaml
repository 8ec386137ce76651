# PPO's `fast`, and a bonus that fades, so that the policy ends on the game's own rewards.
steps: 1.5M
num_envs: 16
rollout: 32
epochs: 2
minibatches: 4
clip_range: 0.2
return_lambda: 0.9
gamma: 0.99
entropy_weight: 0.01
layer_norm: dense
init: torch
lr: 1e-3
lr_end_fraction: 0.05
optimizer_eps: 1e-5
clip: 0.5
center_policy_gradient: true
predictor_lr_ratio: 0.3
intrinsic_end_fraction: 0
save_every: 100k

pixels:
  network: small
  resolution: 42x42
  center_input: true

doom:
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
  advantage_std_floor: 0.1  # or a sure policy drifts with the noise, and can lose a narrow path

flappy:
  frame_skip: 3
