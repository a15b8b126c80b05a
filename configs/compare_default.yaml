# The default model against the papers' pipelines, an everyday classifier, and itself with a part left out.
out: runs/compare_default
experiments:
  # Unseen simulated cars and drivers. All but the shipped model are trained here, on the same drives.
  rivals:
    data: {train_hours: 16, test_hours: 8}
    models:
      shipped: {}
      shipped, live: {causal: true}
      states paper: {config: configs/states_paper.yaml, changes: &brief_check {data.held_out_hours: 0.5}}
      states paper, live: {config: configs/states_paper.yaml, changes: *brief_check, causal: true, against: "shipped, live"}
      events paper: {config: configs/events_paper.yaml, changes: *brief_check}
  classic:
    data: {train_hours: 16, test_hours: 8}
    models:
      classic fit: &classic
        config: configs/default.yaml
        changes: {trainer.max_epochs: 0, data.held_out_hours: 0.1}
  # Boosting takes the SVMs' place in the model that it is set against: the same rows, and an HMM after it too.
  same_hours:
    data: {train_hours: 6, test_hours: 8}
    models:
      SVM, tuned: &tuned
        config: configs/default.yaml
        changes: &short {trainer.max_epochs: 1, model.learning_rate: 0.012, data.held_out_hours: 0.5}
      SVM, classic fit: *classic
      boosting, all rows: {<<: *classic, classifier: gradient_boosting}
      boosting, classic rows: {<<: *classic, classifier: gradient_boosting, rows: classic, against: "SVM, classic fit"}
      no Kalman filter: {<<: *tuned, changes: {<<: *short, model.kalman: false}}
      no HMM: {<<: *tuned, changes: {<<: *short, model.hmm: false}}
