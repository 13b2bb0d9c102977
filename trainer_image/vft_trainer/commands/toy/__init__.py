"""A toy CogVideoX and clips for it, for `vft demo` and the tests."""
