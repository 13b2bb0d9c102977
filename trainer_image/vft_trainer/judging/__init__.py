"""From the scores of a run's samples to the verdict on which export to ship."""
