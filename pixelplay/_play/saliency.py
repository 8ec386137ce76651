"""Where on the screen a small change would move the agent's value most (Simonyan et al. 2014)."""

from typing import Any

import cv2
import numpy as np
import torch

from pixelplay._errors import UsageError
from pixelplay._tensors import Inputs

_GLOW = np.array([255, 40, 200], np.float32)
_BLUR = 0.015  # of the picture's longer side
_OPACITY = 0.85


def saliency(policy: Any, inputs: Inputs, state: Any) -> np.ndarray:
    """[H, W]: the size of the gradient of max Q, or of V, summed over the first stack's screens."""
    frames = inputs.frames.float().requires_grad_()
    with torch.enable_grad():
        value = policy.values(Inputs(frames, inputs.extras), state)[0].max()
    if not value.requires_grad:
        raise UsageError("--saliency needs a network whose `values` can be differentiated.")
    (gradient,) = torch.autograd.grad(value, frames)
    return gradient[0].abs().sum(0).cpu().numpy()


def highlight(picture: np.ndarray, heat: np.ndarray, crop: tuple[int, ...]) -> np.ndarray:
    """RGB [H, W, 3], glowing where `heat` is high. `crop` is the part that the network saw."""
    lit = picture.astype(np.float32)
    seen = lit[crop[0] : crop[1], crop[2] : crop[3]] if crop else lit
    heat = cv2.resize(heat, seen.shape[1::-1])
    heat = cv2.GaussianBlur(heat, (0, 0), _BLUR * max(heat.shape))
    if heat.max() > 0:
        # Squared, so that the faint gradient which every pixel has does not tint them all.
        seen += _OPACITY * np.square(heat / heat.max())[..., None] * (_GLOW - seen)
    return lit.round().astype(np.uint8)
