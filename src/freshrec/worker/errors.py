"""How a worker refuses to go on."""


class WorkerError(Exception):
    """The worker needs a person. The text names the cause and the way on."""
