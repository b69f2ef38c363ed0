"""Encodes and decodes identities and messages, with no I/O. The specification is protocol/README.md."""
