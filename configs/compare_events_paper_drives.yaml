# The whole pipeline, window included, on whole drives. First run: imunet fit --config configs/events_paper.yaml
out: runs/compare_events_paper_drives
experiments:
  simulation:
    data: {test_hours: 6}
    models: &models
      events paper: {file: runs/events_paper/model.safetensors}
  real:
    needs: ../shared/drives
    data: {logs: ../shared/drives, index: ../shared/drives/index.csv}
    models: *models
