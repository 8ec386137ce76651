# `fast` for Doom's harder scenarios: one screen, in colour.
extends: fast
steps: 300k

pixels:
  network: lean
  resolution: 40x80
  color: true
  frame_stack: 1
