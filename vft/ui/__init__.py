"""`vft ui`: a web application over a folder or an S3 prefix. It needs the `ui` extra."""
