"""CPython on WebAssembly: the only place where the code of a model or a peer runs."""
