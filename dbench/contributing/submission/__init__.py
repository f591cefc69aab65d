"""What `dbench submit` and `dbench verify` ask of a row."""
