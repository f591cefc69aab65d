"""The result record and the folders that hold it. Nothing here imports torch."""
