# Our recipe for a few CPU cores: a small network on a small, centred screen.
steps: 500k
num_envs: 16
layer_norm: dense
dueling: true
n_step: 5
prioritized: true
optimizer: adam
lr: 5e-4
lr_end_fraction: 0.1
optimizer_eps: 1e-5
loss_reduction: mean
batch_size: 64
train_every: 16
replay_size: 100k
learning_starts: 5k
target_every: 2k
epsilon_end: 0.01
epsilon_steps: 40k
eval_epsilon: 0.001
log_every: 5k
save_every: 50k
eval_every: 100k

pixels:
  network: small
  resolution: 42x42
  center_input: true

images:
  normalize_rewards: true
  zero_head: true
  n_step: 3  # where each step pays, later rewards are noise that a short run cannot outlast

grids:
  normalize_rewards: true
  zero_head: true
  center_input: true

atari:
  exploration_hold: 100
  hold_after: 200
  shift: 1
  shift_starts: 200k

doom:
  normalize_rewards: true
  resolution: 30x40

vectors:
  steps: 250k
  normalize_rewards: true
  normalize_input: true
  zero_head: true
  replay_size: 50k  # n-step returns of much older policies hold the values back
  prioritized: false
  loss: squared
  lr: 2e-3
  lr_end_fraction: 0.02
  batch_size: 128
  learning_starts: 1k
  target_every: 512
  epsilon_end: 0.05  # with less, the replay has too few of the other actions to rank them
  epsilon_steps: 60k
  exploration_hold: 100
  # A held action drags down its own n-step return, so holds end once the game is paying.
  hold_after: 200
  hold_despite_penalties: true

flappy:
  frame_skip: 3
