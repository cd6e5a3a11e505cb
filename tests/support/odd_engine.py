#!/usr/bin/env python3
"""The toy engine, with faults and habits that keep a reply from being turned back into tokens."""

import os
import sys

from faulty_engine import BANG, Engine, logprobs_after, main


class OddEngine(Engine):
    def next_logprobs(self, request):
        if request.body.get("model") == "adapter":
            return logprobs_after(request.prompt + request.said, 2, "adapter")
        if self.fault in ("other-model", "unscored-other-model"):
            tokens, logprobs = zip(*super().next_logprobs(request), strict=True)
            return list(zip(reversed(tokens), logprobs, strict=True))
        if self.fault == "sampled-loops" and request.body["temperature"]:
            return [(BANG, 0)]
        if self.fault in ("long-tail", "sampled-loops"):
            return [(token, logprob - 1) for token, logprob in super().next_logprobs(request)]
        if self.fault in ("wins-ties", "loses-ties"):
            best, _ = super().next_logprobs(request)[0]
            tied = (best, BANG) if self.fault == "wins-ties" else (BANG, best)
            return list(zip(tied, (-0.69, -0.7), strict=True))
        if self.fault == "drops-odd-prompts" and len(request.prompt) % 2 and len(request.prompt) > 100:
            raise OSError
        if self.fault == "dies" and "messages" in request.body:
            print(f"ValueError: cannot parse {request.body['messages']}", file=sys.stderr, flush=True)
            os._exit(1)
        return super().next_logprobs(request)

    def choice(self, request, steps, key, is_last):
        choice = super().choice(request, steps, key, is_last)
        if request.body.get("stream") and self.fault == "padding" and len(request.said) > 2:
            return choice | {"text": ""}
        if self.fault == "unscored-other-model":
            return choice | {"logprobs": None}
        if self.fault == "quotes" and "messages" in request.body:
            return {"delta": 1, "cannot answer": request.body["messages"]}
        if request.body.get("stream") and self.fault == "some-blank" and request.number % 2:
            return choice | {"text": "\n"}
        return choice


if __name__ == "__main__":
    main(OddEngine)
