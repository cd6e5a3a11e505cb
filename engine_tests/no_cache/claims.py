"""The prompt cache's own test, with the cache off in both arms. It must fail."""

from dataclasses import replace

from cases.llamacpp import PROMPT_CACHE
from perf_tests.test_llamacpp import test_the_prompt_cache_pays_off_on_conversations  # noqa: F401
from tunegate.plugin import case_fixture

OFF = PROMPT_CACHE.arms["control"]
prompt_cache = case_fixture(replace(PROMPT_CACHE, arms={"control": OFF, "tuned": OFF}, same_against_same=True))
