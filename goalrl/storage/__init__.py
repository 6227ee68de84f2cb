"""Files that survive a kill: atomic writes, locks, and trees of arrays."""
