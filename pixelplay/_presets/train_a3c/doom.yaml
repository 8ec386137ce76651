# A3C with an LSTM, as long used for ViZDoom.
lr: 8e-5
lr_end_fraction: 0.125  # down to 1e-5
entropy_weight: 0.05
entropy_end_fraction: 0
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
