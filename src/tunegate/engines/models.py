"""Finds out in seconds whether a model can be had, before minutes are spent on a launch."""

from functools import cache
from pathlib import Path

from tunegate.errors import InputError, UnavailableError


@cache
def check_model(model: str) -> None:
    if model.startswith("/"):
        if not Path(model).exists():
            raise InputError(f"The model {model} does not exist.")
        return
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        if not isinstance(hub.try_to_load_from_cache(model, "config.json"), str):
            hub.get_hf_file_metadata(hub.hf_hub_url(model, "config.json"), timeout=10)
    except errors.HFValidationError as error:
        raise InputError(f"The model {model!r} is neither a path nor a hub name like ORG/NAME.") from error
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between releases
        raise UnavailableError(
            f"The model {model} is not cached, and huggingface.co does not give it ({type(error).__name__}). "
            "Check its name, accept its licence and set HF_TOKEN, or put it under TUNEGATE_MODELS."
        ) from error
