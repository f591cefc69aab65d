"""What `dbench check` asks of a model."""
