name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: python:3.14-bookworm
      # The tests create a network namespace, and pass large frames through shared memory.
      options: --privileged --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
