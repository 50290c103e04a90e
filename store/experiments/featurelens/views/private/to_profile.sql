-- The features of the controlled triage that go on to a cross-target profile: a task's most specific, by effect and by divergence.
FROM controlled_screen WHERE specificity_rank = 1 OR js_specificity_rank = 1
