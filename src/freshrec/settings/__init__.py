"""Settings: frozen, read once and passed down. Names are flat, and grouped in one class a topic."""
