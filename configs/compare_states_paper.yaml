# The states paper's experiments. The real drives may not be redistributed, and are skipped where they are absent.
out: runs/compare_states_paper
experiments:
  simulation:
    kind: states_paper
    config: configs/states_paper.yaml
    rows: 8000
    data: {train_hours: 4, test_hours: 2}
  real_drives:
    kind: states_paper
    needs: ../shared/drives
    config: configs/states_paper.yaml
    data: {logs: ../shared/drives, index: ../shared/drives/index.csv, folds: 3}
