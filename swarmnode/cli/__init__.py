"""The command line. Commands are thin, and import what is heavy only when they run."""
