# Data-efficient Rainbow (van Hasselt et al. 2019), for Atari-100k.
protocol: atari100k
steps: 100k
num_envs: 1
noisy_sigma: 0.1
n_step: 20
train_every: 1
lr: 1e-4
replay_size: 100k
learning_starts: 1600
target_every: 2k
log_every: 2k
save_every: 25k

pixels:
  network: der
  resolution: 75x75  # all that the paper's convolutions reach of their 84x84
