"""Python loads this in the programs that tests start, which have this folder on their path."""

import gc

# As in the command: at the default threshold, collecting slows the import of torch.
gc.set_threshold(100_000)
