# imunet/nn/frontend/weights/situation.safetensors, from simulation alone.
seed_everything: 0
model:
  output: runs/situation.safetensors
  learning_rate: 0.01
data:
  hours: 120
  batch_size: 14
  scenarios:
    # Riding throughout
    mixed: 10
    swerving: 5
    winding: 2
    creeping: 1
    backing_out: 2
    bumpy: 2
    broken_road: 9
    idling: 1
    grip_limit: 6
    low_rate: 4
    springy_holder: 4
    pocket: 9
    # Handled now and then
    cup_holder: 3
    swivelled: 11
    picked_up: 9
    in_hand: 3
    lying_still: 6
    # With no vehicle, for some of the time or all of it
    door_to_door: 9
    walking: 8
    running: 1
    phone_in_use: 6
trainer:
  accelerator: cpu
  devices: 1
  max_steps: 2600
  gradient_clip_val: 1.0
  logger: false
  enable_checkpointing: false
  enable_progress_bar: false
  enable_model_summary: false
