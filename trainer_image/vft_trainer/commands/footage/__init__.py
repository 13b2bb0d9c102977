"""The trainer's part in a review of footage. `listing` and `playback` import no torch."""
