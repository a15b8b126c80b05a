"""Classic initialisation and gradient training."""
