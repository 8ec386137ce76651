# n-step Q-learning with an LSTM, as long used for ViZDoom.
lr: 7e-5
lr_end_fraction: 0.00142857  # down to 1e-7
loss: half-squared
target_every: 10k
epsilon_end: 0.1
epsilon_steps: 10M
eval_epsilon: 0
hidden_size: 256
lstm: true
rollout: 20
optimizer: rmsprop
optimizer_eps: 1e-10
rmsprop_initial: 1
clip: 40
clip_type: tensor

pixels:
  network: nature
