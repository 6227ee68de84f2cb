"""From the stores to a learner's batches."""
