"""Trains the sample models' small digit classifier.

It is written in NumPy, so making the samples needs no training framework. Tensors are
channels-last.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

Array: TypeAlias = NDArray[Any]
# Weights are [filters, 3, 3, channels] for the two convolutions, then [classes, features].
Parameters: TypeAlias = list[tuple[Array, Array]]

SIDE = 16
_FILTERS = (16, 32)
_EPOCHS = 60
_BATCH = 32


def picture(digit: Array, side: int) -> Image.Image:
    """Draw an 8x8 digit with values up to 16, as light ink on a dark ground with a margin."""
    pixels = np.pad(digit * (255 / 16), 1).astype(np.uint8)
    return Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)


def as_input(pictures: list[Image.Image]) -> Array:
    small = [one.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for one in pictures]
    return np.array(small, np.float32)[..., None] / 255


def distorted(digits: Array, rng: np.random.Generator) -> Array:
    """Rotate, scale and shift each digit a little, and make half of them dark on light."""
    side = 2 * SIDE
    pictures = []
    for digit in digits:
        matrix = np.eye(2) * rng.uniform(0.85, 1.25) + rng.normal(0, 0.12, (2, 2))
        offset = side / 2 - matrix.sum(axis=1) * side / 2 + rng.normal(0, 1.5, 2)
        affine = np.column_stack([matrix, offset]).ravel().tolist()
        pictures.append(
            picture(digit, side).transform(
                (side, side), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
            )
        )
    # The power makes the strokes thick or thin.
    x = as_input(pictures) ** rng.uniform(0.7, 3, (len(digits), 1, 1, 1))
    return np.where(rng.random((len(digits), 1, 1, 1)) < 0.5, x, 1 - x).astype(np.float32)


def _patches(x: Array) -> Array:
    """Return each pixel's neighbourhood (im2col), as [batch, height, width, 3 * 3 * channels]."""
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
    return np.moveaxis(windows, 3, -1).reshape(*x.shape[:3], -1)


def _convolve(x: Array, weights: Array) -> Array:
    return np.tensordot(_patches(x), weights.reshape(len(weights), -1).T, 1)


def _doubled(x: Array) -> Array:
    return x.repeat(2, axis=1).repeat(2, axis=2)


def forward(parameters: Parameters, x: Array) -> list[Array]:
    """Return the input, each convolution's result before and after pooling, and the logits."""
    values = [x]
    for weights, bias in parameters[:-1]:
        active = np.maximum(_convolve(values[-1], weights) + bias, 0)
        batch, side, _, channels = active.shape
        blocks = active.reshape(batch, side // 2, 2, side // 2, 2, channels)
        values += [active, blocks.max(axis=(2, 4))]
    weights, bias = parameters[-1]
    return [*values, values[-1].reshape(len(x), -1) @ weights.T + bias]


def _gradients(parameters: Parameters, x: Array, classes: Array) -> list[Array]:
    """Return the gradients of the mean cross-entropy, for each layer's weights and bias."""
    *values, logits = forward(parameters, x)
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    slope = powers / powers.sum(axis=1, keepdims=True)
    slope[np.arange(len(x)), classes] -= 1
    slope /= len(x)
    gradients = [slope.T @ values[-1].reshape(len(x), -1), slope.sum(axis=0)]
    slope = (slope @ parameters[-1][0]).reshape(values[-1].shape)
    for index in reversed(range(len(_FILTERS))):
        weights = parameters[index][0]
        given, active, pooled = values[2 * index : 2 * index + 3]
        slope = _doubled(slope) * ((active == _doubled(pooled)) & (active > 0))
        of_weights = np.tensordot(slope, _patches(given), ((0, 1, 2), (0, 1, 2)))
        gradients[:0] = [of_weights.reshape(weights.shape), slope.sum(axis=(0, 1, 2))]
        slope = _convolve(slope, weights[:, ::-1, ::-1].transpose(3, 1, 2, 0))
    return gradients


def train(digits: Array, classes: Array, rng: np.random.Generator) -> Parameters:
    """Train by gradient descent with momentum, at a rate that falls to zero."""
    first, second = _FILTERS
    shapes = [(first, 3, 3, 1), (second, 3, 3, first), (10, (SIDE // 4) ** 2 * second)]
    parameters = []
    for shape in shapes:
        weights = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        parameters.append((weights.astype(np.float32), np.zeros(shape[0], np.float32)))
    arrays = [array for pair in parameters for array in pair]
    velocities = [np.zeros_like(array) for array in arrays]
    for epoch in range(_EPOCHS):
        x = distorted(digits, rng)
        rate = 0.02 * (1 - epoch / _EPOCHS)
        for batch in np.array_split(rng.permutation(len(x)), len(x) // _BATCH):
            gradients = _gradients(parameters, x[batch], classes[batch])
            for array, velocity, gradient in zip(arrays, velocities, gradients, strict=True):
                velocity[...] = 0.9 * velocity + gradient
                array -= rate * velocity
    return parameters
