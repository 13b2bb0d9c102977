"""What every process needs: its device, hashing, and reporting progress."""
