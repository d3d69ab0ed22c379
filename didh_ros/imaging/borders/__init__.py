"""Black and grey borders, which are excluded from inference and left unchanged in the output."""
