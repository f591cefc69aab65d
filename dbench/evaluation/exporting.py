"""A trained encoder as a `torch.export` program, which runs with torch alone."""

import io
import json
from pathlib import Path

import torch
from torch import Tensor, nn

from dbench.errors import InputError
from dbench.evaluation.trained import FAR_BEYOND_WHITE, OpenRun
from dbench.files import replacing
from dbench.networks.dispatch import stock_layers
from dbench.plugins import place_in_plugin

ABOUT_NAME = "dbench.json"
_TRACED_SIZE, _CHECKED_SIZES = 3, (1, 5)


class _Encoder(nn.Module):
    def __init__(self, run: OpenRun) -> None:
        super().__init__()
        # The model is no submodule, so only the tensors that `encode` reads are exported, and no decoder.
        self._encode, self._takes_images = run.model.requires_grad_(False).encode, run.trained_on.holds_images

    def forward(self, samples: Tensor) -> Tensor:
        samples = samples.to(torch.float32)  # which the program turns into a check of the type
        if not self._takes_images:
            return self._encode(samples[:, None, None])
        torch._assert_async(
            (samples.abs() < FAR_BEYOND_WHITE).all(),
            "This encoder takes pixels from 0 to 1. Divide them by 255.",
        )
        return self._encode(samples)


def sample_shape(run: OpenRun) -> tuple[int, ...]:
    shape = run.model.context.image_shape
    return shape if run.trained_on.holds_images else shape[2:]


@torch.no_grad()
def export_encoder(run: OpenRun, path: Path) -> tuple[int, ...]:
    """Nothing is written unless the saved program gives the model's codes. Returns the shape of one code."""
    encoder, generator, content = _Encoder(run), torch.Generator().manual_seed(0), io.BytesIO()
    traced, *checked = (
        torch.rand((size, *sample_shape(run)), generator=generator)
        for size in (_TRACED_SIZE, *_CHECKED_SIZES)
    )
    about = {"id": run.spec.id, "model": run.spec.model["name"], **json.loads(run.outline)}
    try:
        with stock_layers():
            program = torch.export.export(
                encoder, (traced,), dynamic_shapes=({0: torch.export.Dim("batch")},)
            )
            expected = [encoder(batch) for batch in checked]
        graphs = (
            part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)
        )
        for node in (node for graph in graphs for node in graph.nodes):
            node.meta.pop("stack_trace", None)  # which holds the user's paths
        torch.export.save(program, content, extra_files={ABOUT_NAME: json.dumps(about)})
        saved = torch.export.load(io.BytesIO(content.getvalue())).module()
        for batch, codes in zip(checked, expected, strict=True):
            torch.testing.assert_close(
                saved(batch), codes, rtol=1e-4, atol=1e-5, msg="the program gives other codes than the model"
            )
    except Exception as error:  # torch.export has no one type for what it cannot trace
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:300]
        place = f" at {found}" if (found := place_in_plugin(error)) else ""
        raise InputError(
            f"{run.spec.model['name']} cannot be exported{place}: {cause}. Its encode() must keep to torch's "
            "operations, and not branch on values or on the batch's size. `dbench encode` works without that."
        ) from error
    with replacing(path) as temporary:
        temporary.write_bytes(content.getbuffer())
    return tuple(expected[0].shape[1:])
