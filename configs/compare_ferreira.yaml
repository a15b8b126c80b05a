# The 53 segments that Ferreira Júnior and others (2017) labelled, in logs with east, north and up axes.
# MiniRocket runs where IMUNET_AEON_PYTHON names an interpreter that has aeon.
out: runs/compare_ferreira
experiments:
  leave_one_event_out:
    <<: &ferreira
      kind: segments
      needs: ../shared/drives
      data: {logs: ../shared/drives, mount: earth}
      labels: ground_truth
      severity: false
      tables: [classifiers]
      classifiers: [svm, gradient_boosting, minirocket]
    leave_one_event_out: true
  # Only three of the seven classes occur in more than one trip.
  leave_one_trip_out:
    <<: *ferreira
    min_recordings: 2
