# imunet fit --parts examples/network.py --config examples/network.yaml
seed_everything: 0
model:
  class_path: imunet.train.recognizer.RecognizerTask
  init_args:
    output: runs/network/model.safetensors
    learning_rate: 0.005
    scorer:
      class_path: network.Network
      init_args: {hidden: 64}
data:
  simulated_hours: 10
  batch_size: 12
trainer:
  devices: 1
  max_epochs: 3
  limit_train_batches: 100
