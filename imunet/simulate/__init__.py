"""Labelled drives from vehicle kinematics."""
