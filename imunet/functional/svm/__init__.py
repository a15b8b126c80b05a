"""An SVM's decisions, and the parts of its fit."""
