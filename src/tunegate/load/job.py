"""What the load generator is asked to do, and what it hands back."""

from typing import Any, Literal

from msgspec import Struct

from tunegate.model.cases import Workload


class Tokenised(Struct, kw_only=True, frozen=True):
    """The text of a natural workload, in the server's tokens."""

    tokens: list[int]
    bos: int | None = None


class Job(Struct, kw_only=True, frozen=True):
    url: str  # without the root of the API
    model: str
    workload: Workload
    endpoint: Literal["completions", "chat"] = "completions"
    api_root: str = "/v1"
    api_key: str | None = None
    headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    text_prompts: bool = False  # words, for a server that takes no token ids
    range_ratio: float = 0  # lengths are drawn from (1 - ratio) to (1 + ratio) times the workload's
    prompts_file: str | None = None
    natural: Tokenised | None = None
    salt: str = ""  # varies the prompts without changing the seed
    stall_seconds: float = 120
    clock: str | None = None  # the path of an ArmClock, in place of the machine's clock
    shard: int = 0  # this process sends every `shards`-th request
    shards: int = 1

    @property
    def streams(self) -> int:
        """The most requests in flight at once."""
        return min(self.workload.max_concurrency or self.workload.num_prompts, self.workload.num_prompts)

    @property
    def endpoint_url(self) -> str:
        route = "chat/completions" if self.endpoint == "chat" else "completions"
        return f"{self.url}{self.api_root}/{route}"

    @property
    def sends_ids(self) -> bool:
        return self.endpoint == "completions" and not (self.text_prompts or self.prompts_file)


class Timing(Struct, array_like=True, gc=False):
    """One request. Times are on the job's clock, and None where nothing was measured."""

    asked_input: int | None
    asked_output: int
    sent: float = 0
    first_token: float | None = None
    last_token: float | None = None
    ended: float = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    error: str = ""
    events: int = 0  # those that carried a token, even one that prints as nothing
    first_tokens: int = 1  # how many are known to have come together with the first
    reasoning_tokens: int = 0
    finish_reason: str = ""

    @property
    def seconds_per_token(self) -> float | None:
        """After the tokens that came first. None if no others came later."""
        later = (self.output_tokens or 0) - self.first_tokens
        if self.first_token is None or self.last_token is None or later < 1 or self.last_token <= self.first_token:
            return None
        return (self.last_token - self.first_token) / later


class Result(Struct, kw_only=True):
    """What one process measured."""

    timings: list[Timing]
    started: float
    cpu_share: float  # of one core
    mean_lag: float  # seconds that a byte waited for the event loop, on average
    worst_lag: float
