"""Training of the front end's situation track. `python -m imunet.train.situation` makes the shipped weights."""
