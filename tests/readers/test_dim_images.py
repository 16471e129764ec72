"""16-bit images are read by their top 8 bits, which leaves nothing of a dim one."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unfading import InputError
from unfading.readers.images.folders import read_image_folders


def test_16_bit_images_are_refused_if_all_of_them_are_dim():
    Path("scans/a").mkdir(parents=True)
    for number in range(250):
        Image.fromarray(np.full((2, 2), 4095, np.uint16)).save(f"scans/a/{number:03}.png")
    with pytest.raises(InputError, match="reach only 4,095 of 65,535"):
        read_image_folders(Path("scans"))
    Image.fromarray(np.full((2, 2), 60_000, np.uint16)).save("scans/a/101.png")
    assert not read_image_folders(Path("scans")).warnings
