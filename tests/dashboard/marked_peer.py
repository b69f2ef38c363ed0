"""A real member with no model, whose name and wrong answers are markup. It runs until it is killed."""

import itertools
import sys
import time

from swarmnode.config.settings import load_settings
from swarmnode.node.lifecycle.running import running
from swarmnode.node.lifecycle.stopping import StopRequest
from tests.dashboard.folders import MARKUP
from tests.support.swarms import own_group

if __name__ == "__main__":
    settings = load_settings({"invite": "starter", "home": sys.argv[1], "name": MARKUP})
    with running(settings, "contribute", StopRequest()) as (network, _):
        for number in itertools.count():
            network.share([own_group(number, wrong=MARKUP)])
            time.sleep(0.5)
