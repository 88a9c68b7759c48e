"""The certificate of an optimum, and the witness that there is none."""
