"""The report of a result folder."""
