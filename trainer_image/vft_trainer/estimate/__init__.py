"""What a run will need, worked out from its model's configuration alone."""
