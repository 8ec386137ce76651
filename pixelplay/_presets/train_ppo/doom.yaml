# `fast` with an LSTM and a larger screen, for scenarios in which much is out of sight.
extends: fast
steps: 5M
lstm: true
rollout: 64
return_lambda: 0.95
lr: 5e-4

pixels:
  network: nature
  resolution: 60x80
