"""Per-camera configuration, and exposure compensation between the cameras of a rig."""
