"""The cache of encoded examples: its keys, its entries, and which of them exist."""
