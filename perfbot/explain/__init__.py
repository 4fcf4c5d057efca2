"""Why a case got slower: `collect` profiles both sides, and `ranking` turns the profiles into causes."""
