"""What `perfbot init` writes."""
