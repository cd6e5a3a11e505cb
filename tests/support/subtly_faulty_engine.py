#!/usr/bin/env python3
"""The toy engine with five more faults, each of which damages replies and leaves them fluent.

`--fault` also takes stale-prefix, padded-batch, dirty-pages, lax-draft or hot-sampler.
The first three move the logits. The last two report sound log-probabilities and pick the wrong tokens.
"""

import math
import random

from faulty_engine import BLOCK, Engine, logprobs_after, main


class SubtlyFaultyEngine(Engine):
    def logit_error(self, request):
        """The standard deviation of the error in this step's logits, or 0 where they are sound."""
        # A prefix-cache hit restores slightly wrong KV blocks, which matter more the more of the prompt they cover.
        if self.fault == "stale-prefix" and request.cached:
            return 0.9 * request.cached / len(request.prompt)
        # A decode batch is padded to a captured CUDA graph size, and the padding writes over the last real row.
        if self.fault == "padded-batch" and request.said and request is self.running[-1]:
            return 1.5 if len(self.running).bit_count() > 1 else 0
        # Once the KV pool has wrapped around, a reply that grows into a new page finds an old request's values in it.
        if self.fault == "dirty-pages" and request.number > 16:
            return 0.8 if len(request.said) > -len(request.prompt) % BLOCK else 0
        return 0

    def next_logprobs(self, request):
        if error := self.logit_error(request):
            return logprobs_after(request.prompt + request.said, error, self.fault)
        return super().next_logprobs(request)

    def pick(self, request, token, choices):
        """The token to send, where a sound engine would send `token`."""
        is_sampled, position = request.body.get("temperature", 1) > 0, len(request.said) - 1
        # Greedy speculative decoding accepts a draft token that is merely close to the target model's best.
        if self.fault == "lax-draft" and not is_sampled and position % 4:  # three drafts to each token of the target
            draft = logprobs_after(request.prompt + request.said[:-1], 1.0, "draft")[0][0]
            return draft if dict(choices).get(draft, -math.inf) > choices[0][1] - 1.0 else token
        # A new sampling kernel scales the logits wrongly, so it draws at 1.5 times the temperature that it should.
        if self.fault == "hot-sampler" and is_sampled:
            return random.choices([t for t, _ in choices], [math.exp(p / 1.5) for _, p in choices])[0]
        return token

    async def generate(self, request):
        async for token, choices in super().generate(request):
            request.said[-1] = self.pick(request, token, choices)
            yield request.said[-1], choices


if __name__ == "__main__":
    main(SubtlyFaultyEngine)
