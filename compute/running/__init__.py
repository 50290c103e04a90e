"""Running a study: the runner, its executors and the preview that `check` shows."""
