# `fast` for Doom's scenarios that pay rarely. The engine is slow, so a costlier optimiser pays.
extends: fast
steps: 450k
gamma: 0.995
last_actions: 3
optimizer: soap
optimizer_eps: 1e-6
intrinsic_weight: 0.5  # walls stay novel from each angle, and the bonus can outweigh the goal
advantage_std_floor: 0.1

pixels:
  network: lean
  resolution: 30x40
  color: true
  frame_stack: 2
