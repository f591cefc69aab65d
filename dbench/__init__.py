"""A benchmark harness for disentangled representation learning."""
