"""The one client for OpenAI-compatible servers, which `--endpoint` and `--judge` share."""
