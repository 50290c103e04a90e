"""The parts of the workbench page."""
