"""Loads one side's code and obeys the controller. Imports only the standard library."""
