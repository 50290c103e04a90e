-- For each task and feature, the estimate at the token where it fires most: the site of a verdict.
SELECT * EXCLUDE (unit) FROM effect_estimates
QUALIFY row_number() OVER (PARTITION BY run, task, layer, feature ORDER BY activation DESC, position) = 1
