"""The two ways in which a schema cannot be had."""


class RegistryOutage(Exception):
    """The registry gives no answer about a schema. Its messages wait."""


class NoSchema(Exception):
    """The registry has answered, and has no schema that we can use. Its messages are rejected."""
