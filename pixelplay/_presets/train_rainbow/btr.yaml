# Beyond the Rainbow (Clark et al. 2025). It needs a GPU.
protocol: sticky
noop_max: 30
eval_epsilon: 0.01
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
importance_exponent: 0
importance_end: 0
learning_starts: 200k
target_every: 32k
epsilon_start: 1
epsilon_end: 0.01
epsilon_schedule: decay
epsilon_steps: 2M
epsilon_off_after: 25M
log_every: 50k
save_every: 1M

pixels:
  network: btr
