"""Every error that a user can cause."""

# What Python and NumPy raise on values of the wrong type, length or range. Readers and lowerings check
# for the likely ones. The rest are caught where the file or the node is known, and stay as the cause.
MISFITS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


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
