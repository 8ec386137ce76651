# `light` for Doom's harder scenarios, with the screen of PPO's `doom`. Replay suits rare rewards.
extends: light
steps: 300k
n_step: 5
anneal_steps: 100k
munchausen_temperature: 0.01  # or the entropy of playing on rivals a goal's reward
last_actions: 3

pixels:
  network: lean
  resolution: 40x80
  color: true
  frame_stack: 2
