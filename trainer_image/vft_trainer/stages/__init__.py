"""One module for each stage. Each has a `run(pod)` that may be repeated or killed at any point."""
