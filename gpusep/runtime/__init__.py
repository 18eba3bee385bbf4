"""Where and how work runs: devices, chunks, iteration and memory."""
