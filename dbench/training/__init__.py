"""The training loop, with its devices, batches and checkpoints."""
