"""Rule conditions and their evaluation. No function here queries the database."""
