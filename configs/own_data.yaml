# Your own logs, each beside its NAME.labels.csv. Checkpoints and metrics go beside the output.
seed_everything: 0
model:
  class_path: imunet.train.recognizer.RecognizerTask
  init_args:
    output: runs/own_data/model.safetensors
    results: runs/own_data/results
    start_from: default # null starts from scratch
    learning_rate: 0.004
data:
  logs: drives
  test_logs: null # labelled logs for `imunet test`, outside the folder above
  predict_logs: null
  batch_size: 8
  min_batches: 30
trainer:
  devices: 1
  max_epochs: 8
  limit_train_batches: 500
  limit_val_batches: 500
  callbacks:
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args: {monitor: val_loss, patience: 3}
