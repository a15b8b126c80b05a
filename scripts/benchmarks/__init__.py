"""imunet beside its peers. Every module here but `harness` defines `cases(suite, device)`, which yields `Case`s.

`suite` is "targets" (the sizes on which the speed targets bind) or "sweeps" (one axis at a time). `device` is a
`torch.device`; a case on a GPU is set beside the CPU's case of the same work and size, if there is one.
"""
