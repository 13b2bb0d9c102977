"""Stable hashes, for names and seeds."""

import hashlib
import json


def digest(*parts: object) -> str:
    """A name for JSON values. Cache keys and seeds are made with it, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def short_digest(*parts: object) -> str:
    return digest(*parts)[:32]


def seed_for(*parts: object) -> int:
    return int(digest(*parts)[:15], 16)
