"""Handing over what a node has learned: exports, Ollama files, chats, data sets and fetched adapters."""
