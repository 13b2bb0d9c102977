"""Small helpers that every layer may use: errors, records, wording, retries and logging."""
