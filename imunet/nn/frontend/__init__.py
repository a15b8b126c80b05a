"""From a sensor's samples to signals in vehicle axes."""
