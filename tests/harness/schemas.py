"""Walks the schema of a CRD."""


def fields(schema, prefix=""):
    """Each field at any depth with its path, as in `data.sets[].source`. The values of a map are `*`."""
    for name, field in schema.get("properties", {}).items():
        path = prefix + name
        yield path, field
        if "items" in field:
            yield from fields(field["items"], f"{path}[].")
        elif isinstance(values := field.get("additionalProperties"), dict):
            yield from fields(values, f"{path}.*.")
        else:
            yield from fields(field, f"{path}.")
