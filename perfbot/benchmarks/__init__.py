"""What users subclass. Runs inside the worker, so it imports only the standard library up front."""
