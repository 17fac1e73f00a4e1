"""Errors whose message is meant for the user. The command line prints them without a traceback."""


class CtrlgenError(Exception):
    """Base of every error that ctrlgen raises on purpose."""


class SpecError(CtrlgenError, ValueError):
    """A specification, or a value given to a built controller, is wrong."""


class BuildError(CtrlgenError):
    """Files could not be written, compiled or loaded."""


class SpecWarning(UserWarning):
    """A specification works, but not everywhere that the controller may go."""
