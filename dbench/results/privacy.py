from dbench.paths import without_paths as without_paths
