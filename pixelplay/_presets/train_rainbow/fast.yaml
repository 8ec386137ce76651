# Our recipe for a few CPU cores: `light`, and on Atari also SOAP, colour and shifts.
extends: light

atari:
  network: lean
  resolution: 42x40  # a fifth by a quarter of the screen, so that no pixel is split
  color: true
  frame_stack: 2
  last_actions: 2
  shift: 1
  shift_steps: 250k  # shifts slow the first stage of learning
  optimizer: soap
  optimizer_eps: 1e-6
  lr: 1e-3
  num_envs: 24
  train_every: 24
  target_every: 1200
  gamma: 0.993
  n_step: 7
