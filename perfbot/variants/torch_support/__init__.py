"""What several torch variants share."""
