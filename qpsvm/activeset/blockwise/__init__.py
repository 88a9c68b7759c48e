"""Block pivoting, and the forms of its matrix."""
