"""The operator: observe, decide, render, apply. It never reads a Secret or touches S3."""
