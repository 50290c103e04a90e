-- The 10,000 edges of each circuit that have the largest estimates, with the measured effects of the first 100.
-- @live_twin
SELECT run, circuit, writer, reader, estimate, effect, ci_low, ci_high, rank
FROM circuit_ranks LEFT JOIN circuit_effects USING (run, circuit, rank)
