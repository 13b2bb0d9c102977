"""One module for each stage, whose `run(pod)` may be repeated or killed at any point."""
