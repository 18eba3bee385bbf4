"""ICA in each frequency bin alone, with the bins put in order afterwards."""
