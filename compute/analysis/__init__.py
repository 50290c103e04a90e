"""Summaries of stored rows, on the CPU and without torch. Each module declares its `Analysis`."""
