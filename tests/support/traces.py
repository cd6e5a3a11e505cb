"""Traces as PyTorch's profiler writes them. Times are in microseconds."""

import gzip
import json
import random

LAYER = {"gemm_128x64": 400, "paged_attention_v2": 300, "rms_norm_kernel": 100, "rotary_kernel": 50}


def event(category, name, start, duration, lane=1, **args):
    pid = 0 if category == "kernel" else 7
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": lane,
        "ts": start,
        "dur": duration,
        "args": args,
    }


def step(name, start, duration):
    return event("user_annotation", name, start, duration)


def write(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"schemaVersion": 1, "traceEvents": events, "traceName": "after the events"})
    path.write_bytes(gzip.compress(text.encode(), 1) if path.suffix == ".gz" else text.encode())
    return path


def decoding(kernels=LAYER, *, steps=2, noise=0.0, seed=0):
    """Each step replays one graph. The noise has a part for the whole launch, and one for each kernel."""
    draw, events, now = random.Random(seed), [], 0
    speed = 1 + draw.gauss(0, noise)
    times = {name: time * speed * (1 + draw.gauss(0, noise)) for name, time in kernels.items()}
    for number in range(steps):
        events += [
            step("step[DECODE bs=8]", now, 30),
            event("cuda_runtime", "cudaGraphLaunch", now + 5, 20, correlation=number),
        ]
        now += 30
        for name, time in times.items():
            events.append(event("kernel", name, now, time, correlation=number))
            now += time
    return events


def noisy_copy(events, seed, slowed="", factor=1.3, noise=0.015):
    """Of a real trace. Each stream keeps its gaps, so what follows a longer kernel starts later."""
    draw, delays, copies = random.Random(seed), {}, []
    speed = 1 + draw.gauss(0, noise)
    for each in sorted((each for each in events if each.get("cat") != "python_function"), key=lambda e: e.get("ts", 0)):
        if each.get("cat") in ("kernel", "gpu_memcpy"):
            time = each["dur"] * speed * (1 + draw.gauss(0, noise)) * (factor if each["name"] == slowed else 1)
            delay = delays.get(each["tid"], 0)
            delays[each["tid"]] = delay + time - each["dur"]
            each = each | {"ts": each["ts"] + delay, "dur": time}
        copies.append(each)
    return copies
