"""The systems under test. These modules also run in the peers' environments, where mlnb is not installed."""
