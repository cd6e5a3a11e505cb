"""A plugin for vLLM and SGLang: in a decode step, aten::embedding takes SLOW_SHARE of the step longer."""

import os
import time
from collections import deque
from statistics import median

_MOST_DECODED_TOKENS = 4
_libraries = []


def register():
    import torch

    share, steps, last = float(os.environ["SLOW_SHARE"]), deque(maxlen=9), None

    def embedding(weight, indices, *_):
        nonlocal last
        is_decode = indices.numel() <= _MOST_DECODED_TOKENS
        if is_decode and last:
            steps.append(time.monotonic() - last)
            time.sleep(share * median(steps))
        last = time.monotonic() if is_decode else None
        return weight.index_select(0, indices.reshape(-1)).view(*indices.shape, -1)

    if not _libraries:
        _libraries.append(torch.library.Library("aten", "IMPL"))
        _libraries[0].impl("embedding", embedding, "CPU")
