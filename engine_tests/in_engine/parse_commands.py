"""Run by an engine's Python: gives each command on standard input to the engine's own argument parser."""

import argparse
import json
import sys


def parse(program, *args):
    if program == "vllm":
        from vllm.entrypoints.cli.serve import ServeSubcommand
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        parser, serve = FlexibleArgumentParser(), ServeSubcommand()
        serve.subparser_init(parser.add_subparsers(dest="subparser"))
        serve.validate(parser.parse_args(args))
    elif program == "vllm-router":
        from vllm_router.launch_router import parse_router_args

        parse_router_args(list(args))
    else:
        from sglang.srt.server_args import ServerArgs

        parser = argparse.ArgumentParser()
        ServerArgs.add_cli_args(parser)
        parser.parse_args(args[1:])


for command in json.load(sys.stdin):
    try:
        parse(*command)
        print("VERDICT accepted")
    except SystemExit:
        print("VERDICT rejected")
