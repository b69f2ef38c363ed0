"""Identities and messages as bytes in, values out. The specification is protocol/README.md."""
