"""The wide suite: families of problems drawn from a seed, raced against other solvers."""
