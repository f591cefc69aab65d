import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from tests.datasets.official_files import SPRITES_ZIP, sprite_sheet, write_sprites

TILE_ROWS = [[10, 9, 11], [2, 1, 3], [14, 13, 15]]
TILE_COLUMNS = [[8, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3, 4, 5, 4, 6], [0, 1, 2, 3, 4, 5, 4, 0]]


def test_each_image_stacks_the_right_tiles_in_the_right_order(downloads):
    write_sprites(downloads / SPRITES_ZIP, styles=(2, 1, 3, 2))
    dataset = load_dataset("sprites", verify_checksum=False)
    assert dataset.factor_names == ("body", "bottomwear", "topwear", "hair", "action", "direction", "frame")
    assert dataset.pixels.shape == (12 * 72, 64, 64, 3)
    for image, (*styles, action, direction, frame) in zip(dataset.pixels, dataset.factors, strict=True):
        tile = [TILE_ROWS[action][direction], TILE_COLUMNS[action][frame]]
        assert image[:50:10, 0].tolist() == [
            [10 * depth + one, *tile] for depth, one in enumerate([*styles, 1])
        ]
    assert not dataset.pixels[:, :, -1].any()
    assert len(np.unique(dataset.pixels[:72, 0, 0], axis=0)) == 63


def test_translucent_layers_are_blended(downloads):
    shoes = np.full((1344, 832, 4), (255, 255, 255, 51), dtype=np.uint8)
    write_sprites(downloads / SPRITES_ZIP, (1, 1, 1, 1), {"shoes/1.png": shoes})
    image = load_dataset("sprites", verify_checksum=False).pixels[0]
    np.testing.assert_allclose(image[30, 0], 51 + 0.8 * np.array([30, 10, 8]), atol=0.5)
    assert image[0, -1].tolist() == [51, 51, 51]


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"shoes/1.png": None}, "no shoes/1.png"),
        ({"hair/2.png": sprite_sheet(3, 2)}, "no hair/1.png"),
        ({"body/0.png": sprite_sheet(0, 0)[:640]}, "body/0.png has the shape (640, 832)"),
    ],
)
def test_another_layout_is_refused(replacements, message, downloads, refusal):
    write_sprites(downloads / SPRITES_ZIP, (1, 1, 1, 1), replacements)
    assert message in refusal("sprites")
