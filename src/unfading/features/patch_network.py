"""Two fixed layers of filters. Stored models depend on every constant here: never change one.

The first layer follows Coates, Lee and Ng (2011). The second is a wide bank of filters over the
first one's pooled outputs and their position, pooled over the whole image.
"""

import torch
from torch import Tensor

PATCH, CONTRAST_FLOOR, THRESHOLD = 5, 100.0, 0.5
CELL_PIXELS, CELL_BLUR, REGIONS, REGION_BLUR = 3.1, 0.57, 3, 0.37
LENGTH_FLOOR = 0.1


class PatchNetwork:
    """`weights` has `first`, `centre`, `reduce`, `second` and `gain`, on one device.

    It reuses its working memory, so each thread needs a network of its own.
    """

    def __init__(self, weights: dict[str, Tensor], size: int) -> None:
        self.weights, device = weights, weights["first"].device
        self.rooms: dict[str, Tensor] = {}
        # Filters without a mean ignore a patch's, so only its contrast is left to divide out.
        self.first = weights["first"] - weights["first"].mean(dim=0)
        positions = size - PATCH + 1
        self.down = torch.eye(size, device=device).unfold(0, PATCH, 1).mean(dim=2)
        self.across = self.down.T.repeat_interleave(3, dim=0) / 3  # with `down`, a patch's mean
        cells = max(round(positions / CELL_PIXELS), REGIONS)
        self.to_cells = _gaussian_pool(positions, cells, CELL_BLUR).to(device)
        self.to_regions = _gaussian_pool(cells, REGIONS, REGION_BLUR).to(device)
        line = (torch.arange(cells) + 0.5) / cells * 2 - 1
        places = torch.cartesian_prod(line, line)
        self.places = torch.cat([places, 2 * places.abs() - 1], dim=1).to(device)
        window = torch.exp(-places.square().sum(dim=1, keepdim=True))  # the middle counts most
        self.window = (window / window.sum()).sqrt().to(device)

    @property
    def features(self) -> int:
        return 2 * (REGIONS**2 * self.first.shape[1] + len(self.weights["second"]))

    def __call__(self, pixels: Tensor, mirror: bool) -> Tensor:
        """From (images, size, size, 3), 0 to 255. With `mirror`, a flip changes nothing."""
        images, views = len(pixels), 1 + mirror
        pixels = torch.stack([pixels, pixels.flip(2)][:views], dim=1).flatten(0, 1)
        cells = self.first_layer(pixels)
        regions = _pool(self.to_regions, cells).reshape(images, views, -1).mean(dim=1).sqrt()
        inputs = torch.cat([self.reduced(cells), self.places.expand(len(cells), -1, -1)], dim=2)
        inputs = (inputs * self.window * views**-0.5).reshape(images, -1, inputs.shape[2])
        return torch.cat([regions * self.weights["gain"], self.second_layer(inputs)], dim=1)

    def first_layer(self, pixels: Tensor) -> Tensor:
        """For each cell and filter, the mean response above a threshold, and below its negative."""
        pixels = pixels.float().sub_(128)
        windows = patches_of(pixels)
        patches = self._room("patches", *windows.shape).copy_(windows).flatten(3)
        responses, clamped = self._room("first", 2, *patches.shape[:3], self.first.shape[1])
        torch.matmul(patches, self.first, out=responses)
        mean, mean_square = (
            self.down @ torch.stack([pixels, pixels.square()]).flatten(3) @ self.across
        )
        responses *= (mean_square - mean.square() + CONTRAST_FLOOR).rsqrt_()[..., None]
        above = _pool(self.to_cells, torch.clamp(responses, min=THRESHOLD, out=clamped))
        below = _pool(self.to_cells, responses.clamp_(max=-THRESHOLD)).neg_()
        return torch.cat([above, below], dim=3).sub_(THRESHOLD).relu_()

    def reduced(self, cells: Tensor) -> Tensor:
        points = cells.flatten(1, 2).sqrt().sub_(self.weights["centre"]) @ self.weights["reduce"]
        return points.mul_((points.square().mean(dim=2, keepdim=True) + LENGTH_FLOOR).rsqrt_())

    def second_layer(self, inputs: Tensor) -> Tensor:
        """For each filter, the length of its positive responses, and of its negative ones."""
        images, points, lengths = len(inputs), inputs.flatten(0, 1).T, []
        for filters in self.weights["second"].chunk(4):  # so that the responses stay in the cache
            signed = self._room("second", 2, len(filters), points.shape[1])
            torch.mm(filters, points, out=signed[0])
            torch.clamp(signed[0], max=0, out=signed[1])
            signed[0].relu_()
            lengths.append(torch.linalg.vector_norm(signed.unflatten(2, (images, -1)), dim=3))
        return torch.cat(lengths, dim=1).flatten(0, 1).T

    def _room(self, name: str, *shape: int) -> Tensor:
        """Fresh memory for every image would cost as much time as the products do."""
        if name not in self.rooms or self.rooms[name].shape != shape:
            self.rooms[name] = self.first.new_empty(shape)
        return self.rooms[name]


def patches_of(pixels: Tensor) -> Tensor:
    """A view, of shape (images, down, across, patch rows, a row's values)."""
    return pixels.flatten(2).unfold(1, PATCH, 1).unfold(2, 3 * PATCH, 3)


def _gaussian_pool(inputs: int, outputs: int, blur: float) -> Tensor:
    """`blur` is the deviation, as a share of the distance between outputs."""
    places = (torch.arange(inputs) + 0.5) / inputs * outputs - 0.5
    weights = torch.exp(-0.5 * ((places - torch.arange(outputs)[:, None]) / blur).square())
    return weights / weights.sum(dim=1, keepdim=True)


def _pool(weights: Tensor, maps: Tensor) -> Tensor:
    """Down the rows, and then along them."""
    images, _, width, channels = maps.shape
    rows = (weights @ maps.flatten(2)).reshape(-1, width, channels)
    return (weights @ rows).reshape(images, len(weights), len(weights), channels)
