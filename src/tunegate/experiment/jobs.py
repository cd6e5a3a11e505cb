"""The load that one launch gets for a workload. The arms of a block get the same, and no cache knows it."""

from typing import Any

from tunegate.engines import engine_named
from tunegate.experiment.deployment import Deployment
from tunegate.load import natural
from tunegate.load.job import Job, Tokenised
from tunegate.model.cases import Case
from tunegate.model.workloads import Workload
from tunegate.readers.workloads import Content

# Long enough for the kernels that an engine compiles on its first large batch.
_STALL_SECONDS = 600


def job_for(deployment: Deployment, workload: Workload, content: Content, salt: str) -> Job:
    # An attached server, or a router, may not pass the counts of cached tokens on.
    is_direct = bool(deployment.members) and deployment.members[0].is_engine_server
    return Job(
        url=deployment.url,
        model=deployment.model,
        workload=workload,
        content=content,
        natural=_tokenised(deployment, workload) if workload.prompt_kind == "natural" else None,
        api_key=deployment.api_key,
        engine_fields=_engine_fields(deployment, workload),
        salt=salt,
        counts_cache=deployment.engine.counts_cached_tokens and is_direct,
        stall_seconds=_STALL_SECONDS,
    )


def _engine_fields(deployment: Deployment, workload: Workload) -> dict[str, Any]:
    engine = deployment.engine
    fields = engine.load_fields if workload.uses_cache else engine.request_fields | engine.load_fields
    if deployment.takes_ignore_eos:
        return fields
    # It is left out. A reply that then ends early still makes the launch invalid.
    return fields | {"ignore_eos": None}


def _tokenised(deployment: Deployment, workload: Workload) -> Tokenised:
    text = natural.text_of(workload)
    with deployment.engine_client() as client:
        return deployment.watched(lambda: natural.tokenise(client, deployment.model, text))


def salt_for(case: Case, arm: str, workload: str, block_started: str) -> str:
    """Someone else's cache is not ours to flush, so a case with such a server gets new prompts in each block."""
    urls = [other.url for other in case.arms.values() if other.url]
    if not urls:
        return workload
    shares_its_server = urls.count(case.arms[arm].url or "") > 1
    return f"{workload} {block_started} {arm if shares_its_server else ''}"


def needs_marks(case: Case) -> bool:
    """Whether a file's prompts may be in a cache that cannot be flushed. A salt does not change them."""
    if any(arm.url for arm in case.arms.values()):
        return True
    files = sum(bool(workload.prompts_file) for workload in case.workloads.values())
    return files > 1 and not all(engine_named(arm.engine).can_flush for arm in case.arms.values())
