"""The real llama.cpp that an arm gets by default."""

from tunegate import Arm
from tunegate.engines import install_of


def installed_server():
    install = install_of(Arm("llamacpp", "any"))
    with install.in_use(print):
        return install.executable()
