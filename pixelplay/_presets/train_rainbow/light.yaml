# Quantiles and Munchausen, with Adam, on a small, grey, centred screen.
steps: 500k
head: quantile
quantiles: 16
munchausen: true
double: false
noisy: false
hidden_size: 128
layer_norm: dense
anneal_steps: 100k
importance_exponent: 0.2
importance_end: 0.2
lr: 5e-4
lr_end_fraction: 0.05
optimizer_eps: 7.8125e-5  # 0.005 / 64
batch_size: 64
train_every: 16
replay_size: 200k
learning_starts: 5k
target_every: 2k
epsilon_start: 1
epsilon_end: 0.01
epsilon_steps: 40k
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
  munchausen_temperature: 0.003  # or the entropy of playing on can outweigh a goal

grids:
  normalize_rewards: true
  zero_head: true
  munchausen_temperature: 0.003
  center_input: true

atari:
  gamma: 0.997
  n_step: 5
  exploration_hold: 100
  hold_after: 200

doom:
  normalize_rewards: true
  resolution: 30x40
  anneal_steps: 30k

vectors:
  steps: 250k
  normalize_rewards: true
  normalize_input: true
  zero_head: true
  # Where chance decides the reward, quantiles and priorities bias the values, and Munchausen
  # keeps an action that was lucky early.
  munchausen: false
  double: true
  head: scalar
  loss: squared
  prioritized: false
  replay_size: 50k
  lr: 2e-3
  lr_end_fraction: 0.02
  batch_size: 128
  learning_starts: 1k
  target_every: 512
  epsilon_steps: 30k
  exploration_hold: 100
  anneal_steps: 10k

flappy:
  frame_skip: 3
