"""Every published setting, as gin files. Installed as dbench.gin_configs."""
