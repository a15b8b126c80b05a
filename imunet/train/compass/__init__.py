"""Training of the front end's compass. `python -m imunet.train.compass` makes the shipped weights."""
