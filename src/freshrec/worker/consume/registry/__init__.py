"""Messages that start with a Schema Registry's id. Only `frames` loads without the extra."""
