# Our recipe for a few CPU cores: short sequences, and a small network on a small, centred screen.
steps: 500k
sequence: 32
burn_in: 8
batch_size: 16
train_every: 64
lstm_size: 128
hidden_size: 128
dueling_size: 128
layer_norm: dense
zero_head: true
gamma: 0.99
n_step: 3
optimizer: soap  # with Adam, an LSTM stays at chance for several times as long
lr: 1e-3
lr_end_fraction: 0.05
optimizer_eps: 1e-6
clip: 10
replay_size: 100k
learning_starts: 2k
target_every: 2k
epsilon_start: 1
epsilon_steps: 50k
normalize_rewards: true
log_every: 5k
save_every: 50k
eval_every: 100k

pixels:
  network: small
  resolution: 42x42
  frame_stack: 2
  center_input: true

grids:
  # Where episodes are short, longer sequences would be mostly padding.
  sequence: 16
  burn_in: 4
  batch_size: 32
  target_every: 1k
  center_input: true

atari:
  network: lean

doom:
  resolution: 30x40

vectors:
  steps: 200k
  lr: 2e-3
  lr_end_fraction: 0.02
  target_every: 512
  epsilon_steps: 30k
  normalize_input: true
  replay_size: 50k
  prioritized: false

flappy:
  frame_skip: 3
