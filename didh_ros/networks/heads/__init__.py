"""The networks that map a downsampled frame to an `Estimate`."""
