# Beyond the Rainbow (Clark et al. 2025). It needs a GPU.
protocol: sticky
head: iqn
quantiles: 8
munchausen: true
double: false
gamma: 0.997
num_envs: 64
batch_size: 256
train_every: 64
lr: 1e-4
optimizer_eps: 1.953125e-5  # 0.005 / 256
priority_exponent: 0.2
importance_exponent: 0.45
importance_end: 0.45
learning_starts: 200k
target_every: 32k
epsilon_start: 1
epsilon_end: 0.01
epsilon_steps: 2M
log_every: 50k
save_every: 1M

pixels:
  network: btr
