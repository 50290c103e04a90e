"""The SQL views: one file each. Those in `private/` serve our own code and are promised to no one."""
