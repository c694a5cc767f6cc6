"""Tiled convolutions against plain ones."""

import pytest
import torch

from qfleet_core import encoders
from qfleet_core.specs import Field, Leaf
from qfleet_core.tiles import Tiles


def sprites(count, shape):
    """A noisy background, a flat band, and one small square for each image."""
    images = torch.randint(256, shape, dtype=torch.uint8).repeat(count, 1, 1, 1)
    images[:, :, :20] = 90
    for image in images:
        y, x = (int(torch.randint(side - 5, ())) for side in shape[1:])
        image[:, y : y + 5, x : x + 5] = int(torch.randint(256, ()))
    return images


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(("count", "shape"), [(12, (4, 84, 84)), (3, (3, 41, 66)), (5, (1, 50, 45))])
@pytest.mark.parametrize("worth", [0, 0.3, 9])
def test_values_and_gradients_are_those_of_plain_convolutions(monkeypatch, compact, count, shape, worth):
    torch.manual_seed(0)
    monkeypatch.setitem(encoders.WORTH_TILING, torch.float32, worth)
    encoder, images = encoders.Image(Leaf((), Field("uint8", shape), "numbers"), compact=compact), sprites(count, shape)
    encoder.fit(sprites(3, shape))
    grad, results = torch.randn(count, encoder.width), []
    for encoder.is_bytes in True, False:
        features = encoder(images, torch.float32)
        results.append((features, *torch.autograd.grad(features, list(encoder.parameters()), grad)))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_equal_patches_share_a_row_and_patches_one_bit_apart_do_not():
    images = torch.zeros(65, 4, 8, 8, dtype=torch.uint8)
    images[1:, :, 4:, :4] = torch.eye(64, dtype=torch.uint8).view(64, 4, 4, 4)
    tiles = Tiles.of_patches(images, torch.zeros(2, 2, 64))
    assert tiles.ids.max() == 64
    assert torch.equal(tiles.dense()[1:, 1, 0], torch.eye(64))
