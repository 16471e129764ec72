"""Fingerprints of content, and random generators keyed by seed and purpose."""

import hashlib
import json
import zlib

import numpy as np


def fingerprint(*parts: object) -> str:
    """A digest of arrays, bytes and JSON values that is the same on every machine."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        elif isinstance(part, bytes):
            digest.update(f"bytes{len(part)}".encode() + part)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()[:24]


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """Randomness that depends on nothing drawn before it, so a resumed run repeats exactly."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), len(position), *position, seed])
