"""Small data sets, made on the spot."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from dlstl.data import builtin

QUICK = {
    **{"pretrain.rounds": 2, "pretrain.steps": 30, "pretrain.batch": 24},
    **{"adapt.rounds": 2, "adapt.steps": 5, "adapt.batch": 24},
}
QUICK_FLAGS = " ".join(f"--set {key}={value}" for key, value in QUICK.items())


def save(path, pixels=None):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.zeros((8, 8, 3), np.uint8) if pixels is None else pixels).save(path)
    return str(path.resolve())


@cache
def _digits(name):
    return getattr(builtin, name)()


def digit_folder(folder, name, labels, count=24):
    images, digits = _digits(name)
    for digit, label in labels.items():
        for row in np.random.default_rng(0).permutation(np.flatnonzero(digits == digit))[:count]:
            save(Path(folder, label, f"{row}.png"), images[row])
    return str(folder)


def person(identity, camera, rng):
    """Bands of colour that depend on the identity, under light that depends on the camera."""
    bands = np.random.default_rng(identity).uniform(30, 220, (4, 2, 3)).repeat(16, 0).repeat(16, 1)
    return (bands + 8 * camera + rng.normal(0, 6, bands.shape)).clip(0, 255).astype(np.uint8)


def reid_tree(folder, pattern, first=1):
    """Six identities to train on and four to test, in two cameras."""
    rng = np.random.default_rng(first)
    parts = (("bounding_box_train", range(6), 3), ("query", range(6, 10), 1), ("bounding_box_test", range(6, 10), 2))
    for place, (part, identities, count) in enumerate(parts):
        for identity in identities:
            for camera, shot in np.ndindex(2, count):
                name = pattern.format(identity=first + identity, camera=camera + 1, frame=10 * place + shot)
                save(Path(folder, part, name), person(first + identity, camera, rng))
    return str(folder)


def blobs(file, labels, seed=0, noise=0.3, width=16, centres=0, **more):
    """Embeddings around one centre for each label. Returns the features."""
    codes = np.unique(labels, return_inverse=True)[1]
    features = np.random.default_rng(centres).normal(size=(codes.max() + 1, width))[codes]
    features = (features + np.random.default_rng(100 + seed).normal(0, noise, features.shape)).astype(np.float32)
    np.savez(file, features=features, labels=labels, **more)
    return features


def same_weights(one, other):
    one, other = (load_file(Path(folder, "model.safetensors")) for folder in (one, other))
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def two_views(identities, images, *, view=1.0, width=128, seed=0):
    """Embeddings, identities and cameras. `view` is how much an identity differs from one camera to the other."""
    rng = np.random.default_rng(seed)
    truth, cameras = np.repeat(range(identities), sum(images)), np.tile(np.repeat([0, 1], images), identities)
    looks = rng.normal(size=(identities, 1, width)) + view * rng.normal(size=(identities, 2, width))
    features = looks[truth, cameras] + 2 * rng.normal(size=(2, width))[cameras]
    return (features + 0.5 * rng.normal(size=features.shape)).astype(np.float32), truth, cameras
