"""Runs the user's command for one attempt, and exits only when what it saved is stored."""
