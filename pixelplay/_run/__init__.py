"""The run folder: its logs, its checkpoints and the life of a training run."""
