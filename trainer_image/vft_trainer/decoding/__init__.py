"""From a video or a picture in a store to pixels."""
