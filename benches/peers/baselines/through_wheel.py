"""Calls one function of the wheel, and prints the seconds that took, with its import."""

import importlib
import json
import sys
import time

name, options = sys.argv[1:]
started = time.perf_counter()
getattr(importlib.import_module("crashgate"), name)(**json.loads(options))
print(time.perf_counter() - started)
