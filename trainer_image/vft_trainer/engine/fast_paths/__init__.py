"""Fast paths: each is used only if it gives the plain path's result. docs/performance.md lists them."""
