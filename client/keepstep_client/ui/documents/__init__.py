"""What the browser is told. Each field is chosen, since a whole resource may hold a password."""
