import numpy as np

from support.rows import row

_RANDOM = np.random.RandomState(0)
# Inside, partly outside, smaller than a pixel, and of no image.
_ROIS = np.array([[0, 1, 0.5, 7, 8], [1, -3, 3.5, 15, 13], [1, 4.5, 2.5, 5, 3], [2, 0, 0, 4, 4]])
_REGIONS = {"spatial_scale": 0.5, "differentiate": ["data"]}
_WINDOW = {"kernel": (2, 3), "stride": (2, 1), "pad": (1, 0), "dilate": (1, 2)}
_LAYER = {"num_filter": 2, "num_group": 2, "num_deformable_group": 2, **_WINDOW}


def _between_pixels(*shape):
    """Interpolation has a kink at each pixel, and some operators jump there at an edge."""
    return _RANDOM.randint(-2, 2, shape) + _RANDOM.randint(2, 15, shape) / 16


FULL_ROWS = {
    "BilinearSampler": [row((2, 3, 3, 3), _between_pixels(2, 2, 2, 3))],
    "GridGenerator": [
        row((2, 6), transform_type="affine", target_shape=(3, 4)),
        row((2, 2, 3, 4), transform_type="warp"),
    ],
    "SpatialTransformer": [
        row(
            *((2, 3, 4, 5), _RANDOM.uniform(-1, 1, (2, 6))),
            target_shape=(2, 3),
            transform_type="affine",
            sampler_type="bilinear",
        )
    ],
    "ROIPooling": [row((2, 3, 5, 6), _ROIS, pooled_size=(2, 4), **_REGIONS)],
    "_contrib_ROIAlign": [
        row((2, 3, 5, 6), _ROIS, pooled_size=(2, 2), **_REGIONS),
        row(
            *((2, 4, 5, 6), _ROIS),
            pooled_size=(1, 2),
            sample_ratio=2,
            position_sensitive=True,
            aligned=True,
            **_REGIONS,
        ),
    ],
    "_contrib_PSROIPooling": [row((2, 8, 5, 6), _ROIS, output_dim=2, pooled_size=2, **_REGIONS)],
    "_contrib_DeformablePSROIPooling": [
        row(
            *((2, 8, 5, 6), _ROIS, _RANDOM.uniform(-1, 1, (4, 4, 2, 2))),
            spatial_scale=0.5,
            output_dim=2,
            group_size=2,
            pooled_size=2,
            sample_per_part=2,
            trans_std=0.25,
            differentiate=["data", "trans"],
        )
    ],
    "_contrib_DeformableConvolution": [row((1, 4, 3, 6), _between_pixels(1, 24, 2, 2), **_LAYER)],
    "_contrib_ModulatedDeformableConvolution": [
        row((1, 4, 3, 6), _between_pixels(1, 24, 2, 2), **_LAYER)
    ],
    "Correlation": [
        row((2, 3, 4, 5), pad_size=1),
        row((1, 2, 5, 6), kernel_size=3, stride1=2, pad_size=1, is_multiply=False),
    ],
    "im2col": [row((2, 3, 4, 6), **_WINDOW)],
    "col2im": [row((2, 12, 6), output_size=(4, 6), **_WINDOW)],
}
# Each type compiles its own kernels. The recorded values cover float32, and a slow test all three.
ROWS = {
    name: [row(*inputs, dtypes=["float64"], **attrs) for inputs, attrs in rows]
    for name, rows in FULL_ROWS.items()
}
