"""The stores of raw episodes, and the samplers that turn them into batches."""
