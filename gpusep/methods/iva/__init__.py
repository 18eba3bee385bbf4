"""Independent vector analysis: a source model ties the bins together."""
