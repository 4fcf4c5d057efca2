"""The watch on the default branch: one job picks change points, one bisects them, and one tells the authors."""
