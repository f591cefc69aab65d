"""Statistics, tables and figures. Leaderboards are built without torch."""
