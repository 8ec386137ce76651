# Our recipe for a few CPU cores: a small network on a small, centred screen.
steps: 1M
rollout: 5
target_every: 0
dueling: true
loss: half-squared
epsilon_end: 0.01
epsilon_fraction: 0.05
eval_epsilon: 0.001
num_envs: 8
layer_norm: dense
init: torch
optimizer: adam
lr: 1e-3
lr_end_fraction: 0.1
optimizer_eps: 1e-5
return_lambda: 0.8
clip: 2.5
clip_type: global
log_every: 10k
save_every: 100k

recurrent:
  rollout: 20  # a memory is learned only from a cue in the same rollout

pixels:
  network: small
  resolution: 42x42
  center_input: true

atari:
  num_envs: 16
  rollout: 32
  return_lambda: 0.85
  passes: 2
  batch_size: 128
  loss_reduction: mean
  epsilon_fraction: 0.1
  lr: 5e-4
  lr_end_fraction: 0.01  # not 0, so that a run can be made longer

doom:
  normalize_rewards: true
  resolution: 30x40

images:
  normalize_rewards: true
  zero_head: true
  epsilon_end: 0.05
  epsilon_fraction: 0.3

grids:
  steps: 500k
  normalize_rewards: true
  center_input: true
  zero_head: true
  num_envs: 16
  rollout: 32
  return_lambda: 0.9
  passes: 2
  batch_size: 64  # a zero head needs many updates before the encoder starts to learn
  loss_reduction: mean
  epsilon_end: 0.05
  epsilon_fraction: 0.3
  lr: 3e-4  # or the updates' noise is larger than the cost of a wasted step
  lr_end_fraction: 0.02

vectors:
  steps: 300k
  normalize_rewards: true
  normalize_input: true
  zero_head: true
  num_envs: 16
  rollout: 32  # with short ones, a goal that was found is soon forgotten
  passes: 2
  batch_size: 128
  loss_reduction: mean
  epsilon_fraction: 0.3
  lr_end_fraction: 0.02

flappy:
  frame_skip: 3
