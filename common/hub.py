"""Files from the Hugging Face hub."""

from pathlib import Path

from .errors import LowlightError, require


def download(repository: str, file: str = "model.safetensors") -> Path:
    """The file in the hub's local cache, fetched if it is not there yet."""
    hub = require("huggingface_hub", "hub")
    try:
        return Path(hub.hf_hub_download(repository, file))
    except Exception as error:  # its errors derive from whichever HTTP library its version uses
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise LowlightError(f"cannot download {repository}/{file} from the Hugging Face hub ({cause})") from error
