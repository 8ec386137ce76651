# `fast` for Doom's harder scenarios, with the screen of PPO's `doom`.
extends: fast
steps: 300k
gamma: 0.995
last_actions: 3

pixels:
  network: lean
  resolution: 40x80
  color: true
  frame_stack: 2
