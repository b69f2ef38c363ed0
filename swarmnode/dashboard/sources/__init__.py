"""Where the dashboard's figures come from: a node's home, or the runs of a simulation."""
