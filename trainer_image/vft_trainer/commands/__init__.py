"""The commands that need the trainer's libraries. `vft.client` imports each when it is called."""
