# Our recipe for a few CPU cores: `light`, and on Atari also SOAP, colour and factored actions.
extends: light

atari:
  network: lean
  resolution: 42x40  # a fifth by a quarter of the screen, so that no pixel is split
  color: true
  frame_stack: 2
  last_actions: 2
  dueling: false
  factored_actions: true
  shift_steps: 250k  # for a --shift, which slows the first stage of learning
  optimizer: soap
  optimizer_eps: 1e-6
  lr: 1.5e-3
  weight_decay: 0.1
  num_envs: 24
  batch_size: 32
  target_every: 96
  gamma: 0.995
  n_step: 7
