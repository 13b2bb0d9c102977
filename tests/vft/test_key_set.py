from vft.runs.cache import KeySet


def test_it_knows_entries_and_their_notes_by_numbers_that_never_change():
    keys = KeySet()
    keys.add(["v1/texts/r/b.safetensors", "v1/latents/r/9x8x8/a.safetensors"])
    keys.add(["v1/texts/r/b.safetensors"])
    keys = KeySet.model_validate_json(keys.model_dump_json())
    assert keys.hashes == [4640814614115845, 7470280550437130]
    assert "v1/latents/r/9x8x8/a.setback-300s.json" in keys
    assert [key in keys for key in ("v1/texts/r/a.safetensors", "v1/texts/s/b.safetensors")] == [False, False]
