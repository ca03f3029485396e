"""Every error that a user can cause."""


class Error(Exception):
    """The base of them all."""


class UnknownOperatorError(Error, LookupError):
    """No operator has this name, or several frameworks do."""


class FileError(Error):
    """A file is missing, damaged, of another kind, or cannot be written."""


class UnsupportedError(Error):
    """The legacy framework accepted this, and opregistry does not."""


class NoKernelError(UnsupportedError):
    """The core has this operator but not this form of it. Callers fall back to the lowering."""
