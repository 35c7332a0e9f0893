"""What is made after training: explanations, prediction intervals and the report's data."""
