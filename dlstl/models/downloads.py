"""Published weights, from the Hugging Face Hub."""

from safetensors import SafetensorError, safe_open

from dlstl.progress import log


def download(repository: str, name: str) -> str:
    """The file's place in the Hub's own cache. Only a first use needs the network, and it says the size."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(held := try_to_load_from_cache(repository, name), str):
        return held if _is_whole(held) else hf_hub_download(repository, name, force_download=True)
    size = hf_hub_download(repository, name, dry_run=True).file_size
    log.info("Downloading %s of %s, once: %s MB", name, repository, f"{(size or 0) / 1e6:,.0f}")
    return hf_hub_download(repository, name)


def _is_whole(file: str) -> bool:
    if file.endswith(".safetensors"):
        try:
            with safe_open(file, "np"):
                pass
        except SafetensorError:
            return False
    return True
