"""Transfer of frames and batches between processes. Only this package imports ZeroMQ."""
