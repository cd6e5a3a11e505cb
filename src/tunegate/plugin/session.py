"""Sets up the two halves of the plugin for one pytest session."""

import pytest

from tunegate.plugin.controller import Controller
from tunegate.plugin.options import options_of
from tunegate.plugin.worker import WORKER, Worker
from tunegate.system import redaction


def register(config: pytest.Config) -> None:
    redaction.learn_inherited()
    options = options_of(config)
    config.stash[WORKER] = Worker(config, options)
    config.pluginmanager.register(config.stash[WORKER], "tunegate-worker")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Controller(config, options), "tunegate-controller")
