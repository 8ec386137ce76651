# `light` for one GPU and many cores: the full screen, a residual encoder, IQN and larger batches.
extends: light
steps: 10M
head: iqn
quantiles: 8
hidden_size: 512
num_envs: 64
batch_size: 256
train_every: 64
lr: 2.5e-4
optimizer_eps: 1.953125e-5  # 0.005 / 256
replay_size: 1M
learning_starts: 20k
target_every: 8k
epsilon_steps: 100k
anneal_steps: 500k
log_every: 50k
save_every: 1M
eval_every: 500k

pixels:
  network: residual
  resolution: 84x84

atari:
  shift: 2

doom:
  resolution: 60x80
