"""One algorithm a file: its losses and its actor."""
