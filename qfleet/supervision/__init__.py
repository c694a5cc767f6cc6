"""Running a job: placing the roles, watching them, and ending in order."""
