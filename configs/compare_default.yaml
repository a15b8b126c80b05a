# The default model against the papers' pipelines, an everyday classifier, and itself with a part left out.
out: runs/compare_default
experiments:
  # Unseen simulated cars and drivers. All but the shipped model are trained here, on the same drives.
  rivals:
    data: {train_hours: 16, test_hours: 8}
    models:
      shipped: {}
      shipped, live: {causal: true}
      states paper: {config: configs/states_paper.yaml}
      states paper, live: {config: configs/states_paper.yaml, causal: true, against: "shipped, live"}
      states paper, classic: {config: configs/states_paper.yaml, changes: {trainer.max_epochs: 0}}
      events paper: {config: configs/events_paper.yaml}
      gradient boosting: {classifier: gradient_boosting, rows: 60000}
      no fine-tuning: {config: configs/default.yaml, changes: {trainer.max_epochs: 0, data.held_out_hours: 0.5}}
  # Each gets the same short training.
  ablations:
    data: {train_hours: 24, test_hours: 8}
    models:
      whole model:
        config: configs/default.yaml
        changes: &short {trainer.max_epochs: 1, trainer.limit_train_batches: 250, data.held_out_hours: 0.5}
      no Kalman filter: {config: configs/default.yaml, changes: {<<: *short, model.kalman: false}}
      no HMM: {config: configs/default.yaml, changes: {<<: *short, model.hmm: false}}
      no fine-tuning: {config: configs/default.yaml, changes: {<<: *short, trainer.max_epochs: 0}}
