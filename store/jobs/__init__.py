"""Live jobs: their requests and their queue."""
