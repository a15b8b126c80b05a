# Your own logs or fleet table, with GPS or OBD speed and no labels. Checkpoints and metrics go beside the output.
seed_everything: 0
model:
  class_path: imunet.train.recognizer.RecognizerTask
  init_args:
    output: runs/from_speed/model.safetensors
    results: runs/from_speed/results
    start_from: default
    learning_rate: 0.016
    hide_speed: 0.8 # the share of each log for which speed is only the teacher
    speed_weight: 1.0
data:
  logs: drives
  from_speed: true
  val_share: 0.1
  simulated_hours: 12 # so that a little real data cannot make the model forget
  scenario: {mixed: 0.6, gentle_motorway: 0.15, swerving: 0.1, low_rate: 0.05, winding: 0.05, pocket: 0.05}
  balance: 0
  batch_size: 12
trainer:
  devices: 1
  max_epochs: 1
  limit_train_batches: 800
  limit_val_batches: 20
