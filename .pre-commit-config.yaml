# The tools are the ones that ./quickstart pins, so a commit is checked as CI checks it.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: layers
        name: layers
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
