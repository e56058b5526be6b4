"""Studies, and looks inside trained networks."""
