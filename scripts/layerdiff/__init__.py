"""Find the layer at which a LibTorch port stops agreeing with PyTorch."""

from layerdiff._recording import RecordingError, record

__all__ = ["RecordingError", "record"]
