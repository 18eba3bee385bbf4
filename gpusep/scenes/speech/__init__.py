"""The speech that is mixed: where it lies, who speaks it, what they say, and which of it is drawn."""
