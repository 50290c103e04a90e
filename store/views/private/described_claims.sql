-- `claim_details`, with the number of each claim's tasks before those that count as one are averaged, and
-- whether its targets are lists.
-- @kept
WITH task_rows AS (
    SELECT run, claim, count(DISTINCT task) AS n_task_rows, bool_or(len(target_ids) = 0) AS has_lists
    FROM (FROM claim_tasks UNION ALL BY NAME FROM live_claim_tasks)
    WHERE left_out IS NULL
    GROUP BY ALL
)
FROM claim_details LEFT JOIN task_rows USING (run, claim)
