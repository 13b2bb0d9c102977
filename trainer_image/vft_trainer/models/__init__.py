"""Finding a model, pinning its files, and bringing them to a pod."""
