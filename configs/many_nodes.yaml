# Every GPU of several machines, on top of another config. Run the same command on each, under srun or torchrun:
# imunet fit --config configs/own_data.yaml --config configs/many_nodes.yaml
# Logs, output and results must be on a file system that all nodes share. data.cache may be shared or local.
data:
  batch_size: 256 # for each GPU
  workers: 0 # their batches would not fit in a container's 64 MB of shared memory
trainer:
  accelerator: gpu
  strategy: ddp
  num_nodes: 2
  devices: auto
