"""Playing without learning: evaluation, the window and videos."""
