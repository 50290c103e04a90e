-- All that is known of each claim, live ones too: its settings and its grade.
-- @kept
WITH graded AS (
    SELECT s.* EXCLUDE (damage, unit), g.* EXCLUDE (run, claim, unit), NULL::VARCHAR AS job, false AS stale
    FROM claim_settings s JOIN claim_grades g USING (run, claim)
    -- The tables of a reader of one job hold that job's rows.
    ANTI JOIN live_claim_grades USING (run, claim)
    UNION ALL BY NAME
    SELECT s.* EXCLUDE (damage, unit), g.* EXCLUDE (run, claim, unit, job, stale)
    FROM live_claim_settings s JOIN live_claim_grades g USING (run, claim)
)
SELECT *, job IS NOT NULL AS live, if(list_unique(layers) = 1, layers[1], NULL) AS layer,
       if(len(features) = 1, features[1], NULL) AS feature
FROM graded
