-- Labelled prompts and tasks' prompts together, to join with `activations` and `token_stats`.
-- source: `prompt` for a labelled prompt, `task` for a task's prompt.
-- text_id: The `prompt_id` or the `task`, as `source` says.
-- @kept
SELECT run, 'prompt' AS source, prompt_id AS text_id, concept, prompt, token_ids, tokens FROM prompts
UNION ALL
SELECT run, 'task', task, concept, prompt, token_ids, tokens FROM tasks
