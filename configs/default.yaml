# The shipped model, from simulation alone.
seed_everything: 0
model:
  class_path: imunet.train.recognizer.RecognizerTask
  init_args:
    output: runs/default/model.safetensors
    learning_rate: 0.032
data:
  simulated_hours: 250
  scenario:
    mixed: 0.43
    gentle_motorway: 0.15
    swerving: 0.09
    winding: 0.04
    low_rate: 0.05
    motorway: 0.03
    pocket: 0.03
    bumpy: 0.02
    grip_limit: 0.03
    featureless: 0.02
    jabbing: 0.02
    broken_road: 0.02
    hills: 0.02
    creeping: 0.02
    smooth_cruise: 0.02
    picked_up: 0.01
  batch_size: 12
trainer:
  devices: 1
  max_epochs: 14
  limit_train_batches: 500
  gradient_clip_val: 1.0
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: {save_last: true, enable_version_counter: false}
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args: {monitor: val_loss, patience: 7}
