"""A run's stored files: their formats, and reading, fetching and deleting them."""
