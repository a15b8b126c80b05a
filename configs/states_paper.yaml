# The states paper's pipeline, from simulation. Set data.logs, and data.simulated_hours: 0, for your own drives.
# With trainer.max_epochs: 0 it is the paper's classic recipe alone.
seed_everything: 0
model:
  class_path: imunet.train.states_paper.StatesPaperTask
  init_args:
    output: runs/states_paper/model.safetensors
    results: runs/states_paper/results
    # rate: 5
    # windows: [2.0]
    # symbols: 256
    learning_rate: 0.005
data:
  simulated_hours: 20
  batch_size: 12
trainer:
  devices: 1
  max_epochs: 4
  limit_train_batches: 60
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: {save_last: true, enable_version_counter: false}
