"""The exact finish, which alone may call a QP optimal."""
