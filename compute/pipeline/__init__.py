"""What a stage and a unit are, the plan, and what a unit works with."""
