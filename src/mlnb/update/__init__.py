"""Recent changes on top of a model, and compacting the two into one."""
