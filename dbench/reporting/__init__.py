"""Records to leaderboards, without torch: collection -> tables -> views -> formats -> outputs."""
