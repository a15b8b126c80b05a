# One GPU, on top of another config: imunet fit --config configs/own_data.yaml --config configs/one_gpu.yaml
# A step launches as many kernels for one crop as for hundreds, so only large batches fill the device.
# Such a batch is 95 MB. Workers would pass it through shared memory, of which a container has 64 MB, so there are none.
data:
  batch_size: 512
  workers: 0
trainer:
  accelerator: gpu
  devices: 1
