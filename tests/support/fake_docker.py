#!/usr/bin/env python3
"""Stands in for docker, and records each call. As under sudo, the command gets only the variables that it is passed."""

import json
import os
import sys
from itertools import pairwise
from pathlib import Path

args = sys.argv[1:]
traces = os.environ["FAKE_TRACES"]
env = {}
if args[0] == "run":
    options, command = args[: args.index("IMAGE")], args[args.index("IMAGE") + 1 :]
    pairs = [value for flag, value in pairwise(options) if flag == "--env"]
    if "--env-file" in options:
        pairs += Path(options[options.index("--env-file") + 1]).read_text().splitlines()
    env = dict(pair.split("=", 1) for pair in pairs)
with Path(traces, "docker").open("a") as file:
    print(json.dumps({"args": args, "env": env}), file=file)
if args[0] == "run":
    engine = str(Path(__file__).resolve().with_name("fake_engine.py"))
    os.execve(sys.executable, [sys.executable, engine, *command[1:]], env | {"FAKE_TRACES": traces})
if args[0] == "--version":
    print(os.environ.get("FAKE_DOCKER_VERSION", "Docker version 28.2.2"))
if args[0] == "image" and args[-1] != "IMAGE":
    sys.exit("Error: No such image")
if args[0] == "image":
    print(json.dumps([{"Config": {"Env": ["CUDA_VERSION=13.0.1"]}}]))
