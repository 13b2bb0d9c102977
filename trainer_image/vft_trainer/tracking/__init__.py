"""What a run tells of itself: metrics, its use of time, the report, and dashboards."""
