# The four kernels and a small network, as each head's scorer, over three seeds. From a clone:
# imunet compare --parts examples/network.py --config configs/compare_kernels.yaml
out: runs/compare_kernels
experiments:
  scorers:
    data: {train_hours: 16, test_hours: 3}
    seeds: [0, 1, 2]
    models:
      SVM:
        config: configs/default.yaml
        changes: &short
          model.learning_rate: 0.004 # only the RBF kernel stands the default config's
          trainer.max_epochs: 1
          trainer.limit_train_batches: 50
          data.held_out_hours: 0.3
        grid: {model.kernel: [rbf, linear, poly, sigmoid]}
      network: {config: examples/network.yaml, changes: *short}
