"""Measuring lists and predictions on a recorded log: score each event, then learn it."""
