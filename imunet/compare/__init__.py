"""Models side by side: experiments, folds, scores with intervals, tables and plots."""
