"""What a run will be and need, worked out on a CPU: its defaults, its estimates and its pods' resources."""
