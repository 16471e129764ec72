"""The benchmarks, and users' own data as streams."""

from typing import TYPE_CHECKING

from unfading.lazy import lazy_exports

if TYPE_CHECKING:
    from unfading.streams.arrays import from_arrays
    from unfading.streams.image_folders import from_images
    from unfading.streams.registry import load
    from unfading.streams.tables import from_table

__all__ = ["from_arrays", "from_images", "from_table", "load"]
__getattr__ = lazy_exports(
    __name__,
    {
        "from_arrays": ".arrays",
        "from_images": ".image_folders",
        "from_table": ".tables",
        "load": ".registry",
    },
)
