"""A list of runs as text, and a run's report and a comparison of runs as pages that load nothing else."""
