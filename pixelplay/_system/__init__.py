"""The machine and this process: cores, memory, ranks, children, the console, the user's files."""
