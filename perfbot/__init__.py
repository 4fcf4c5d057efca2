"""perfbot tracks the performance of ML models commit by commit."""

__version__ = "0.1.0"
