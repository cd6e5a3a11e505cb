"""Profiles a few steps of attention. It runs in the engine's Python.

usage: trace_attention.py TRACE DEVICE SLOW
"""

import sys

import torch
from torch.profiler import ProfilerActivity, profile, record_function

trace, device, slow = sys.argv[1:]
on_gpu = device != "cpu"
tokens = 4096 if on_gpu else 512
states = torch.randn(1, 16, tokens, 64, device=device, dtype=torch.float16 if on_gpu else torch.float32)


def attend():
    attended = torch.nn.functional.scaled_dot_product_attention(states, states, states)
    if slow == "yes":
        torch.cumsum(states @ states.transpose(2, 3), dim=2)
    return attended


attend()
decode = attend
if on_gpu:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        attend()
    decode = graph.replay

with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]) as profiler:
    for name, step in [("step[EXTEND bs=1 toks=1]", attend)] + [("step[DECODE bs=1]", decode)] * 4:
        with record_function(name):
            step()
    if on_gpu:
        torch.cuda.synchronize()
profiler.export_chrome_trace(trace)
