"""From a new idea to a verified leaderboard row: templates, conformance, submission, verification."""
