"""The llama.cpp that an arm gets if it names none, and models that are converted for it on first use."""

from importlib.util import find_spec
from pathlib import Path

from tunegate.builds import limits
from tunegate.builds.cache import make_once
from tunegate.engines.models import check_model, download
from tunegate.errors import InputError, TunegateError, UnavailableError
from tunegate.system import locks, site

SOURCE = "conda:llama.cpp=9222=cpu*"


def model_path(name: str) -> Path:
    return site.cache() / "models" / name.replace("/", "--") / f"{name.rpartition('/')[2]}-q8_0.gguf"


def check_source(name: str) -> None:
    if not all(map(find_spec, ("gguf", "safetensors", "ml_dtypes"))):
        raise UnavailableError(
            "Converting a model for llama.cpp needs tunegate's `cpu` extra: run `make cpu`, or install the extra. "
            "Or set TUNEGATE_GGUF to a model of your own."
        )
    try:
        check_model(name)
    except TunegateError as error:
        raise InputError(f"{error} llama.cpp also takes a GGUF file.") from error


def ensure_model(name: str) -> None:
    if not model_path(name).exists():
        with locks.installing(limits.enforce), limits.of_one_install():
            make_once(model_path(name), lambda draft: _convert(name, draft))


def _convert(name: str, target: Path) -> None:
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

    from tunegate.engines.builtin.convert import write_gguf

    try:
        source = download(name)
    except (HFValidationError, HfHubHTTPError, EntryNotFoundError) as error:
        raise InputError(
            f"The model {name!r} is neither a GGUF file nor to be had from huggingface.co: "
            f"{str(error).strip().splitlines()[0]}"
        ) from error
    write_gguf(source, target)
