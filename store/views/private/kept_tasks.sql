-- The rows of `tasks`, which a large run has in many small files.
-- @kept
FROM tasks
