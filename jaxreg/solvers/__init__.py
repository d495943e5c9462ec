"""Algorithms that improve an iterate. They know nothing of storage, validation or messages."""
