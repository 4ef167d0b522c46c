"""Events: what a message may say, and the columns that the engine learns from."""
