"""What torch raises for inputs that an operator cannot take."""

FAILURES = (RuntimeError, IndexError, ValueError, ZeroDivisionError)


def cause_of(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
