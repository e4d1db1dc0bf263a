"""Every decision, as pure functions: what was observed goes in, what to do comes out."""
