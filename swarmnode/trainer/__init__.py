"""From weighted episodes to optimiser steps."""

import swarmnode.model  # noqa: F401 - it sets torch's variables, which must come before torch loads
