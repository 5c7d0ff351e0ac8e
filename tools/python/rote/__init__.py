"""Runs language models with the rote executable, as a child process."""

from .child import RoteError
from .engine import Engine

__all__ = ["Engine", "RoteError"]
