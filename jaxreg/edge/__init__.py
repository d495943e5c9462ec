"""What users call: validation, containers, precision, results and warnings."""
