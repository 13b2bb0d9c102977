"""Scoring videos against a run's footage, for a run's samples and for `vft score`. See docs/scores.md."""
