# PQN (Gallici et al. 2024): LayerNorm and lambda returns in place of a target network.
steps: 50M
workers: 1
num_envs: 128
rollout: 32
layer_norm: all
target_every: 0
return_lambda: 0.65
passes: 2
batch_size: 128
loss: half-squared
loss_reduction: mean
optimizer: radam
lr: 2.5e-4
clip: 10
clip_type: global
epsilon_end: 0.001
epsilon_fraction: 0.1
eval_epsilon: 0.001

pixels:
  network: nature
