"""From a dataset as the user has it to examples, and a report of what was left out."""
