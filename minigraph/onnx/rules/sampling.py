"""Operators that read an image at places which are data."""

from __future__ import annotations

import math

from minigraph.base import INT64
from minigraph.graph.op import Op
from minigraph.onnx.rules.boxes import pixel_places
from minigraph.onnx.table import Result, by_definition, rule
from minigraph.onnx.tensors import Tensor, concat, node, vector, where
from minigraph.ops.regions import ROIAlign, ROIPooling
from minigraph.ops.warping import GridGenerator


@rule("ROIPooling _contrib_ROIAlign")
def _regions(op: ROIPooling | ROIAlign, out: Result, x: Tensor, rois: Tensor) -> Tensor:
    named, corners = rois.gather(0, 1).cast(INT64), rois.widened().slice(1, 1)
    images, scale = named.clip(0, x.sizes[0] - 1), float(op.spatial_scale)
    if isinstance(op, ROIPooling):
        rows = concat([images.unsqueeze(1).cast(corners.dtype), corners], 1)
        bins = node("MaxRoiPool", x.widened(), rows, pooled_shape=op.bins, spatial_scale=scale)
    else:
        bins = node(
            "RoiAlign",
            *(x.widened(), corners, images),
            output_height=op.bins[0],
            output_width=op.bins[1],
            spatial_scale=scale,
            sampling_ratio=max(op.sample_ratio, 0),
            coordinate_transformation_mode="half_pixel" if op.aligned else "output_half_pixel",
        )
    if (count := math.prod(op.groups)) > 1:  # each bin keeps only its own channels
        own = bins.reshape(0, -1, count * count).slice(2, 0, step=count + 1)
        bins = own.reshape(0, 0, *op.bins)
    return where(images.equals(named).unsqueeze(1, 2, 3), bins, 0)


@rule("BilinearSampler")
def _sampler(op: Op, out: Result, x: Tensor, grid: Tensor) -> Tensor:
    return node("GridSample", x.widened(), grid.widened().transpose(0, 2, 3, 1), align_corners=1)


@rule("GridGenerator")
def _grid(op: GridGenerator, out: Result, x: Tensor) -> Tensor:
    height, width = x.sizes[2:] if op.transform_type == "warp" else op.target_shape
    x = x.widened()
    pixels = pixel_places(height, width, x.dtype).squeeze(1).transpose(1, 0)
    steps = 2 / (vector([width, height]) - 1).clip(1, None).cast(x.dtype).unsqueeze(1)
    if op.transform_type == "warp":
        places = (x.reshape(0, 2, -1) + pixels) * steps - 1
    else:
        rows = x.reshape(0, 2, 3)
        places = node("MatMul", rows.slice(2, 0, 2), pixels * steps - 1) + rows.slice(2, 2)
    return places.reshape(0, 2, height, width)


by_definition("SpatialTransformer im2col col2im")
