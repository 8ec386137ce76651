# Dueling Double DQN with a short replay, as long used for ViZDoom.
steps: 1000M  # until it is stopped
num_envs: 1
hidden_size: 256
dueling: true
dueling_size: 256
double: true
train_every: 1
replay_size: 10k
learning_starts: 10k
target_every: 5k
epsilon_steps: 10M
eval_epsilon: 0
optimizer: rmsprop
rmsprop_decay: 0.99
rmsprop_centered: false
rmsprop_initial: 1
optimizer_eps: 1e-10
loss: half-squared
loss_reduction: mean
