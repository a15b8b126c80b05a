"""Recognisers composed from the modules."""
