class InputError(ValueError):
    """Something that the admin can fix. The message names the cause, and is shown without a traceback."""
