"""Cache keys and seeds depend on these hashes."""

from vft_trainer.runtime.hashing import digest


def test_the_digest_is_that_of_compact_sorted_json():
    assert (
        digest("é", {"b": 1, "a": 8.0}) == "18d4942ed3fa87a2da6a4a19353beb3bfd7e518a7ddd6a02f5681ecab002964f"
    )
