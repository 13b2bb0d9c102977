"""A run's report and a comparison of runs, each one file with no scripts and no links to other files."""
