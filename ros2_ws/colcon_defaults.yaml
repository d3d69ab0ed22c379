# The package is the repository's root. A link to it from src/ would loop.
build:
  base-paths: [".."]
list:
  base-paths: [".."]
test:
  base-paths: [".."]
