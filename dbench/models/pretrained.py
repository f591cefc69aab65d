import os
from contextlib import suppress
from pathlib import Path

from dbench.datasets.cache import cache_path
from dbench.errors import InputError
from dbench.files import replacing
from dbench.hashing import digest
from dbench.metrics.reduction import Method
from dbench.models.contract import Context
from dbench.models.frozen import Frozen
from dbench.networks.hugging_face import VisionModel, download, folder_digest, require_transformers
from dbench.registry import register_model
from dbench.settings import AtLeastTwo


@register_model("pretrained", version=1)
class Pretrained(Frozen):
    """A frozen Hugging Face vision model, whose features are reduced by ICA or PCA. It takes no steps.

    `source` is a folder that save_pretrained() wrote, or a name on the hub, with @revision if wanted.
    """

    def __init__(
        self,
        context: Context,
        *,
        source: str = "facebook/dinov2-small",
        reduction: Method | None = "ica",
        fitted_images: AtLeastTwo = 2000,
    ) -> None:
        require_transformers()
        given, expected = Path(source).expanduser(), context.method.get("weights_digest")
        is_folder = bool(source) and given.is_dir()
        if seen := expected and _last_seen(expected):
            folder, found = seen
        elif expected and not is_folder and source.startswith("./"):
            raise InputError(
                f"The weights of this run, whose digest starts {expected[:12]}, have been moved or changed. "
                f"Put their folder, or a link to it, at {source} and repeat the command."
            )
        else:
            folder = given.resolve() if is_folder else download(source)
            found = folder_digest(folder)
        # A stored run whose digest is that of the files alone took its features before any projection.
        backbone = VisionModel(folder, context.image_shape, project=expected != found)
        found = _projected(found) if backbone.projection else found
        super().__init__(context, backbone, reduction, fitted_images, found)
        if is_folder:
            self.recorded_settings = {"source": f"./{folder.name}"}
        if not seen:
            with suppress(OSError), replacing(_pointer(found)) as temporary:
                temporary.write_bytes(bytes(folder))


def _projected(files_digest: str) -> str:
    return digest([files_digest, "projected"])


def _pointer(weights_digest: str) -> Path:
    """A record holds no path, so the cache notes where these weights lie on this machine."""
    return cache_path(f"pretrained-{weights_digest}", ".path")


def _last_seen(weights_digest: str) -> tuple[Path, str] | None:
    """The folder, and the digest of its files."""
    with suppress(OSError):
        folder = Path(os.fsdecode(_pointer(weights_digest).read_bytes()))
        if weights_digest in (found := folder_digest(folder), _projected(found)):
            return folder, found
    return None
