#!/usr/bin/env python3
"""The toy engine, with faults and habits that keep a reply from being turned back into tokens."""

from faulty_engine import Engine, logprobs_after, main


class OddEngine(Engine):
    def next_logprobs(self, request):
        if request.body.get("model") == "adapter":
            return logprobs_after(request.prompt + request.said, 2, "adapter")
        return super().next_logprobs(request)

    def choice(self, request, steps, key, is_last):
        choice = super().choice(request, steps, key, is_last)
        if request.body.get("stream") and self.fault == "padding" and len(request.said) > 2:
            return choice | {"text": ""}
        if self.fault == "quotes" and "messages" in request.body:
            return {"delta": 1, "cannot answer": request.body["messages"]}
        if request.body.get("stream") and self.fault == "some-blank" and request.number % 2:
            return choice | {"text": "\n"}
        return choice


if __name__ == "__main__":
    main(OddEngine)
