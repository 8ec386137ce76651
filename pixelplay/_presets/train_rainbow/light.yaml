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

grids:
  center_input: true

atari:
  gamma: 0.997
  n_step: 5
  exploration_hold: 100
  hold_after: 200

doom:
  resolution: 30x40
  anneal_steps: 30k

vectors:
  steps: 100k
  lr: 2e-3
  batch_size: 128
  train_every: 8
  learning_starts: 1k
  target_every: 256
  epsilon_steps: 5k
  anneal_steps: 10k

flappy:
  frame_skip: 3
