"""Operating system utilities: files, threads and memory."""
