"""What is stored, and the requests that change it: one store for each format."""
