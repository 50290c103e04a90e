"""The declared tables. Each `Table` in a module here is also a view of the same name."""
