# A small prioritised Double DQN for Kung-Fu Master, with its schedules counted in episodes.
episodes: 10k
steps: 1000M  # so that the episodes end the run
life_loss_terminal: false
reward_clip: false
reward_scale: 0.01
double: true
batch_size: 64
replay_size: 50k
learning_starts: 10k
prioritized: true
importance_weights: false
target_every_episodes: 50
epsilon_episodes: 8000  # 1 - 1.125e-4 k reaches 0.1 here
eval_epsilon: 0
optimizer: sgd
loss: squared-per-action

pixels:
  network: kung-fu
  resolution: 40x100

atari:
  crop: 95,155,8,160
