"""Planning in a learned model."""
