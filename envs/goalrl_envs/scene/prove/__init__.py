"""The proof shows before training that a scene can be solved, and cures or names what is wrong."""
