-- Each member of each sweep: its measured effect on all tasks, and its grade if it has one.
-- claim: The id of the member's claim. Null if the member was only measured.
-- grade: The member's grade. Null if it was only measured, which says nothing for or against it.
-- graded_effect: The mean effect on the tasks that graded the member, which played no part in choosing it.
-- graded_low: The lower end of the 95% confidence interval of `graded_effect`.
-- graded_high: The upper end of the confidence interval that begins at `graded_low`.
-- graded_active: The number of those tasks on which the edit changes anything. Only these enter `graded_effect`.
-- graded_share: The member's share of the whole prompt's effect, on the tasks that graded it.
-- accuracy_low: The lower end of the 95% confidence interval of `accuracy`.
-- accuracy_high: The upper end of the confidence interval that begins at `accuracy_low`.
-- @live_twin
SELECT m.run, m.test, m.member, subject, m.layer, "index", coefficient,
       s.mean_effect, s.ci_low, s.ci_high, grade, verdict, p_value, q_value,
       g.mean_effect AS graded_effect, g.ci_low AS graded_low, g.ci_high AS graded_high, g.n_active AS graded_active,
       g.share AS graded_share, s.share, share_low, share_high, method, accuracy, f.ci_low AS accuracy_low, f.ci_high AS accuracy_high, baseline,
       s.n_tasks, n_choosing, s.n_active, m.n_left_out, swept, mode, position_rule, metric, untested_because, g.claim
FROM sweep_members m JOIN sweep_means s USING (run, test, member)
LEFT JOIN claim_grades g ON (g.run, g.claim) = (m.run, m.claim)
LEFT JOIN test_fits f ON f.run = m.run AND f.claim = m.claim AND f.layer = m.layer
