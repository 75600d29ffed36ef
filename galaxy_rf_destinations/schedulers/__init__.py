"""All that knows the syntax of a scheduler."""
