"""From raw footage to a training set: analyzing files, and captioning windows."""
