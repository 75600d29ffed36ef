"""What we tell an admin about bad input."""

import os
import re


class InputError(ValueError):
    """Something that the admin can fix. The message names the cause, and is shown without a traceback."""


def refuse_secrets(argument: str) -> None:
    """Before an argument that is no file can be repeated in a message."""
    if re.search(r"=|:.*@", argument) and not os.access(argument, os.F_OK):
        raise InputError(
            "an argument is neither a file nor a database URL, and is not repeated here as it may hold a password; "
            "write postgresql://USER:PASSWORD@HOST/NAME, or give the path of galaxy.yml"
        )
