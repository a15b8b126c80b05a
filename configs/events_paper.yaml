# The events paper's pipeline, from simulation. Set data.logs, and data.simulated_hours: 0, for your own drives.
seed_everything: 0
model:
  class_path: imunet.train.events_paper.EventsPaperTask
  init_args:
    output: runs/events_paper/model.safetensors
    results: runs/events_paper/results
    # filter: kalman
    # cutoff_hz: 0.5
    # selected: true
    # magnetometer: true
    learning_rate: 0.003
data:
  simulated_hours: 24
  batch_size: 16
trainer:
  devices: 1
  max_epochs: 4
  limit_train_batches: 50
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: {save_last: true, enable_version_counter: false}
