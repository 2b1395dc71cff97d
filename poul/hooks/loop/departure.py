"""The error of a training loop that does not follow the plan."""

from poul.protocol.errors import InputError


class Departure(InputError):
    """A loop did something that the auditor's replay would not. The stage is owed again."""
