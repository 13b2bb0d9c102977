"""The ways in which a dataset says what its clips and their captions are."""
