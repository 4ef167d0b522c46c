"""The engine: state and kernels. It does no I/O and reads no clock."""
