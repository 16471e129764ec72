"""Many runs: grids, tuning and executors."""
