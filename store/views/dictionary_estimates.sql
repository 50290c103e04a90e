-- Each feature that fires on a concept's tasks: how well it predicts the concept, and its estimated effect there.
-- n_active: The number of the concept's tasks on which it fires.
-- mean_estimate: The mean over those of the estimated effect of ablating it where it fires most. Not a measurement.
-- test_auroc: Its held-out AUROC for the concept; null if it fires in too few training prompts to be scored.
SELECT run, concept, layer, dictionary, feature, count(*) AS n_active,
       avg(estimate ORDER BY task) AS mean_estimate, any_value(test_auroc) AS test_auroc
FROM peak_estimates LEFT JOIN feature_scores USING (run, concept, layer, dictionary, feature)
GROUP BY ALL
