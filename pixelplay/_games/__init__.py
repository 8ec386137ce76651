"""What `envs.py` needs to find, start and describe a game."""
