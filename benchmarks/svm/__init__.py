"""The SVM suites: their workloads, peers, runner and targets."""
