"""Fast paths: each is chosen by fixed preference, and only if it gives the plain path's result."""
