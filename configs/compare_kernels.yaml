# The four kernels and a small network, as each head's scorer, over three seeds. From a clone:
# imunet compare --parts examples/network.py --config configs/compare_kernels.yaml
out: runs/compare_kernels
experiments:
  scorers:
    data: {train_hours: 8, test_hours: 4}
    seeds: [0, 1, 2]
    models:
      SVM:
        config: configs/default.yaml
        changes: &short {trainer.max_epochs: 1, trainer.limit_train_batches: 100, data.held_out_hours: 0.3}
        grid: {model.kernel: [rbf, linear, poly, sigmoid]}
      network:
        config: examples/network.yaml
        changes: *short
