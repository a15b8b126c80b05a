# The events paper's experiments. MiniRocket runs where IMUNET_AEON_PYTHON names an interpreter that has aeon.
out: runs/compare_events_paper
experiments:
  simulation:
    kind: segments
    data: {test_hours: 5, folds: 10}
  # Few real labels give a severity, so the kinds alone come first.
  real_kinds:
    kind: segments
    needs: ../shared/drives
    data: &real {logs: ../shared/drives, index: ../shared/drives/index.csv, folds: 10}
    severity: false
  real_with_severity:
    kind: segments
    needs: ../shared/drives
    data: *real
