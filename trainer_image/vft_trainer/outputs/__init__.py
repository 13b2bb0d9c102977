"""A run's files that several stages share."""
