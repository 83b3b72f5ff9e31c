"""The one exception that users are meant to read."""


class InputError(ValueError):
    """Something the user can put right; the message says how."""
