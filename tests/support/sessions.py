"""Pieces of the one-test suites that the `session` fixture runs."""

HEAD = """
import os, pytest
from tests.support import fakes
from tunegate import *
from tunegate.plugin import case_fixture
"""
IN_EFFECT = "assert case.tuned.resolves('n_parallel', 4)"
ON_H100 = "fakes.case(hardware=Hardware('h100', gpus=2))"
H100 = "NVIDIA H100 80GB HBM3"
