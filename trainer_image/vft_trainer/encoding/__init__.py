"""From examples to the tensors that the cache holds."""
