"""Errors that reach the user as a message, not as a traceback."""


class InputError(Exception):
    """Bad usage or a bad file. The message names the cause."""


class SetupError(Exception):
    """graphfuzz cannot do its work on this machine, as when a compiler will not start."""


class CaseError(InputError):
    """One case cannot be run. In a generated one, that is graphfuzz's own fault, and costs only that case."""


class UnsuitedError(InputError):
    """One backend cannot do what was asked, though others may."""
