"""The watch on the default branch: one job bisects the leads of its plan, and one tells the authors."""
