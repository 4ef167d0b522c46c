"""How a log fails. Each message is written for the operator."""


class LogError(Exception):
    """The log cannot do what was asked. Unless it is a `LogOutage`, a retry will not help."""


class LogOutage(LogError):
    """The broker or the disk does not answer now. Try again."""


class LogLost(LogError):
    """The log no longer continues from a saved position, so reading on would skip events."""


class MessageTooLarge(LogError):
    """A message is longer than `MAX_MESSAGE_BYTES`."""
