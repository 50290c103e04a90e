"""The one kind of error that users are meant to see."""


class TwinLensError(Exception):
    """Something the user can put right. The message gives the value, the rule and the remedy."""
