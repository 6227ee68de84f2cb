"""Making, wrapping, pooling, rendering and checking environments."""
