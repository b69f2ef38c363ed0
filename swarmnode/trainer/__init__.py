"""From weighted episodes to optimiser steps."""
