# imunet/nn/frontend/weights/compass.safetensors, from simulation alone.
seed_everything: 0
model:
  output: runs/compass.safetensors
  learning_rate: 0.01
data:
  hours: 40
  batch_size: 32
  scenarios: {mixed: 10, town: 4, motorway: 2, reversing: 2, backing_out: 3, swerving: 1, hills: 1, creeping: 1, pocket: 2, low_rate: 2, grip_limit: 1}
trainer:
  accelerator: cpu
  devices: 1
  max_steps: 2000
  gradient_clip_val: 1.0
  logger: false
  enable_checkpointing: false
  enable_progress_bar: false
  enable_model_summary: false
