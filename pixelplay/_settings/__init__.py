"""Settings: declared once in dataclasses, layered from presets, files and flags."""
