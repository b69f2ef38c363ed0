"""Installed as `sitecustomize`: notes where each process, child or not, imports swarmnode from."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path


class Witness:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "swarmnode":
            found = PathFinder.find_spec(name)
            with Path(__file__).with_name("imports.txt").open("a") as file:
                file.write(f"{os.getpid()} {found and found.origin}\n")


sys.meta_path.insert(0, Witness)
