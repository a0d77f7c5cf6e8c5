"""What one run's figures say without any history."""
