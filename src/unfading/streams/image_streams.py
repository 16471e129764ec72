"""The last step of every stream of images: from the images to what a learner sees of them."""

from dataclasses import replace

from unfading.readers.images.folders import ImageSet
from unfading.streams.image_inputs import ImageSettings, image_inputs
from unfading.streams.shrinking import ShrinkSettings, shrunk, used_rows, with_pool_of
from unfading.streams.stream import Stream


class ImageStreamSettings(ImageSettings, ShrinkSettings):
    pass


def as_seen(
    stream: Stream, images: ImageSet, chosen: ImageStreamSettings, size: int, is_part: bool = False
) -> Stream:
    """`stream` holds `images.x`. `size` is the images' default width.

    Features can take hours, so they come after all that can be refused. A stream that `is_part` of
    the data, or is shrunk, gets only those that it uses.
    """
    stream = shrunk(stream, chosen.rows_per_class)
    if chosen.backbone and (is_part or chosen.rows_per_class):
        rows = used_rows(stream)
        stream, images = with_pool_of(stream, rows), ImageSet(images.x[rows], {}, {}, images.source)
    x, inputs_id = image_inputs(images, chosen, size)
    return replace(stream, x=x, inputs_id=inputs_id, pretrained=chosen.pretrained)
