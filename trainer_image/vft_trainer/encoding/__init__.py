"""From clips and captions to the tensors that the cache holds."""
