"""imunet beside its peers. Every module here but `harness` defines `cases(suite, device)`, which yields `Case`s.

`suite` is "targets" (the sizes on which the speed targets bind) or "sweeps" (one axis at a time). `device` is a
`torch.device`; a module yields the same cases in the same order on every device.
"""
