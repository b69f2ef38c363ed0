"""What runs inside the sandbox. Any change here needs a new `VERSION` in release.py."""
