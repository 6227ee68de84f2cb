"""One algorithm a file: its losses, its actor and its needs."""
