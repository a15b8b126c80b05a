# One GPU, on top of another config: imunet fit --config configs/own_data.yaml --config configs/one_gpu.yaml
# A step launches as many kernels for one crop as for hundreds, so only large batches fill the device.
data:
  batch_size: 512
  workers: 8
trainer:
  accelerator: gpu
  devices: 1
