"""ICA followed by binary masks, and the convolutive ICA that the multistage paper starts with."""
