"""Guards against poisoning: what a model may be taught of a stranger's text. Start at text_guards.py."""
