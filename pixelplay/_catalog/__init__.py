"""What a game's name means: its family, its defaults, and how its observations are read."""
