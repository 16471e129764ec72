from .arrays import from_arrays as from_arrays
from .image_folders import from_images as from_images
from .registry import load as load
from .tables import from_table as from_table
