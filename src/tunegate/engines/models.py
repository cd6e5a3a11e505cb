"""Finds out in seconds whether a model can be had, before minutes are spent on a launch."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from tunegate.errors import InputError, UnavailableError

_HUB_SECONDS = 4
_INDEX = "model.safetensors.index.json"


@cache
def check_model(model: str) -> None:
    if model.startswith("/"):
        if not Path(model).exists():
            raise InputError(f"The model {model} does not exist. Put it there, or correct the path.")
        if Path(model).is_dir() and not any(Path(model).iterdir()):
            raise InputError(f"The model's folder {model} is empty. Copy the model there, or remove the folder.")
        return
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        if not isinstance(hub.try_to_load_from_cache(model, "config.json"), str):
            hub.get_hf_file_metadata(hub.hf_hub_url(model, "config.json"), timeout=_HUB_SECONDS)
    except errors.HFValidationError as error:
        raise InputError(f"The model {model!r} is neither a path nor a hub name like ORG/NAME.") from error
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between releases
        raise UnavailableError(
            f"The model {model} is not cached, and huggingface.co does not give it ({type(error).__name__}). "
            "Check its name, accept its licence and set HF_TOKEN, or put it under TUNEGATE_MODELS."
        ) from error


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def lacks_weights(model: str) -> bool:
    """Whether some are missing from the model's folder, or from the hub's cache."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    if model.startswith("/"):
        return Path(model).is_dir() and _lacks_weights(Path(model))
    try:
        config = hub.try_to_load_from_cache(model, "config.json")
    except errors.HFValidationError:
        return False  # `check_model` names that
    return not isinstance(config, str) or _lacks_weights(Path(config).parent)


def _lacks_weights(folder: Path) -> bool:
    if (folder / _INDEX).exists():
        return not all((folder / shard).exists() for shard in _shards(folder / _INDEX))
    return not any(
        path.suffix in (".safetensors", ".bin", ".pt", ".gguf") and "-of-" not in path.name for path in folder.iterdir()
    )


def download(model: str) -> Path:
    """The folder of its configuration, tokenizer and weights. By name, since a mirror may not list a model's files."""
    from huggingface_hub import errors, hf_hub_download

    names = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    try:
        hf_hub_download(model, "model.safetensors")
    except errors.EntryNotFoundError:
        names += _shards(Path(hf_hub_download(model, _INDEX)))
    paths = [Path(hf_hub_download(model, name)) for name in names]
    return paths[0].parent


def _shards(index: Path) -> set[str]:
    return set(json.loads(index.read_bytes())["weight_map"].values())


def download_size(model: str) -> int:
    """Of the weights, in bytes. 0 if the hub does not say."""
    import huggingface_hub as hub

    try:
        files = hub.model_info(model, files_metadata=True, timeout=_HUB_SECONDS).siblings or []
    except Exception:  # as above
        return 0
    return sum(file.size or 0 for file in files if file.rfilename.endswith(".safetensors"))


def folders_of(model: Path) -> list[Path]:
    """All that a container needs to read it. A snapshot from the hub's cache holds only links."""
    real = model.resolve()
    targets = {file.resolve().parent for file in real.glob("*") if file.is_symlink()}
    if not targets:
        return [model]
    # Mounted in its own place, a linked folder would no longer be where its relative links start from.
    return [model.parent if model.is_symlink() else model, real, *sorted(targets)]


def config_of(model: str) -> dict[str, Any]:
    """The language model's part of config.json. Empty if that is not to be had within seconds."""
    from huggingface_hub import hf_hub_download

    try:
        is_local = model.startswith("/")
        path = (
            Path(model, "config.json") if is_local else hf_hub_download(model, "config.json", etag_timeout=_HUB_SECONDS)
        )
        config = json.loads(Path(path).read_bytes())
        return dict(config.get("text_config") or config)
    except Exception:  # as above
        return {}
