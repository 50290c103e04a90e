-- `claim_details`, with one range that covers the middle 95% of each kind of the claim's controls.
-- @kept
WITH ranges AS (
    SELECT run, claim, min(low) AS control_low, max(high) AS control_high
    FROM (FROM control_ranges UNION ALL BY NAME FROM live_control_ranges)
    GROUP BY run, claim
)
FROM claim_details LEFT JOIN ranges USING (run, claim)
