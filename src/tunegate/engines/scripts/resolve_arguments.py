"""Run by SGLang's own Python: prints what it makes of the arguments, and loads no weights."""

import contextlib
import json
import sys
from importlib.metadata import version

if __name__ == "__main__":
    with contextlib.suppress(ModuleNotFoundError):  # older builds have no plugins
        from sglang.srt.plugins import load_plugins

        load_plugins()
    from sglang.srt.server_args import prepare_server_args

    args = prepare_server_args(sys.argv[1:])
    if hasattr(args, "resolve_once"):
        args.resolve_once()
        settings = args.resolved_dict()
    else:
        settings = vars(args)
    print("\nRESOLVED", json.dumps({"version": version("sglang"), "settings": settings}, default=str))
