"""The `vft` commands that need the trainer's libraries."""
