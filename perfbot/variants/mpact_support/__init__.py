"""What the mpact variant needs around it."""
