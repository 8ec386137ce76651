# `fast` for one GPU and many cores: the full screen, and four times the environments and the batch.
# Add --network residual for a deeper encoder.
extends: fast
steps: 10M
num_envs: 64
n_step: 3
batch_size: 256
train_every: 32
replay_size: 1M
learning_starts: 20k
target_every: 4k
epsilon_steps: 100k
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
