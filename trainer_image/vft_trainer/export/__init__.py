"""Weights in the form that the stock pipelines load."""
