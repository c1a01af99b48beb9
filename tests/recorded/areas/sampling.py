"""Samplers, region pooling, deformable layers and patches. Many places lie outside the image."""

import numpy as np
from recorded.operators import scenarios


def _sampler(S, d):
    return S.BilinearSampler(d.var((2, 3, *d.shape(2, 2, 5))), d.var((2, 2, 3, 4), -1.5, 1.5))


def _sampler_on_pixels(S, d):
    return S.BilinearSampler(
        d.var((1, 2, 5, 3)), d.given(d.random.randint(-4, 5, (1, 2, 4, 6)) / 2)
    )


def _transformer(S, d):
    return S.SpatialTransformer(
        d.var((2, 2, 4, 5)),
        d.var((2, 6), -1, 1),
        target_shape=d.shape(2),
        transform_type="affine",
        sampler_type="bilinear",
    )


def _rois(d, scale, least=-3):
    """For two images of 7 by 9. The last two cover an image and more, and miss it."""
    low = d.random.uniform(-3, 7, (6, 2))
    corners = np.hstack([low, low + d.random.uniform(least, 9, (6, 2))])
    corners[-2:] = (-9.3, -4.2, 21.4, 15.1), (12.2, 9.4, 15.3, 14.1)
    corners = np.round(corners * 2) / 2 if d.pick(False, True) else corners
    return d.given(np.column_stack([d.random.randint(0, 2, 6), corners / scale]))


def _pooling(S, d):
    """Few values, so that maxima tie."""
    scale, data = d.pick(1, 0.25, 0.3), d.given(d.random.randint(-6, 2, (2, 2, 7, 9)))
    return S.ROIPooling(data, _rois(d, scale), d.pick((2, 3), (7, 7), (1, 1)), scale)


def _pooling_of_no_image(S, d):
    return S.ROIPooling(
        d.var((2, 2, 4, 4)), d.given([(n, 0, 0, 3, 2) for n in (-1, 1, 2)]), (2, 2), 1
    )


def _align(ratio):
    def recipe(S, d):
        scale, aligned, sensitive = d.pick(1, 0.25, 0.3), d.pick(False, True), d.pick(False, True)
        return S.contrib.ROIAlign(
            d.var((2, 6 if sensitive else 2, 7, 9)),
            _rois(d, scale, 0.6 if aligned else -3),
            pooled_size=(2, 3),
            spatial_scale=scale,
            sample_ratio=d.pick(*ratio),
            position_sensitive=sensitive,
            aligned=aligned,
        )

    return recipe


def _sensitive(S, d):
    scale, (bins, groups) = d.pick(1, 0.25, 0.3), d.pick((2, 0), (3, 2), (3, 1), (2, 2))
    data = d.var((2, 2 * (groups or bins) ** 2, 7, 9))
    return S.contrib.PSROIPooling(data, _rois(d, scale), scale, 2, bins, groups)


def _deformable_pooling(no_trans):
    def recipe(S, d):
        scale, (bins, groups, parts) = d.pick(0.31, 0.23), d.pick((2, 2, 0), (3, 2, 2), (3, 1, 3))
        inputs = [d.var((2, 2 * groups**2, 7, 9)), _rois(d, scale)]
        if not no_trans:
            inputs.append(d.var((6, d.pick(2, 4), parts or bins, parts or bins)))
        return S.contrib.DeformablePSROIPooling(
            *inputs,
            spatial_scale=scale,
            output_dim=2,
            group_size=groups,
            pooled_size=bins,
            part_size=parts,
            sample_per_part=d.int(1, 3),
            trans_std=0.1,
            no_trans=no_trans,
        )

    return recipe


def _window(d):
    return {
        "kernel": d.shape(2, 1, 3),
        "stride": d.shape(2, 1, 2),
        "dilate": d.shape(2, 1, 2),
        "pad": d.shape(2, 0, 2),
    }


def _outputs(sizes, kernel, stride, dilate, pad):
    reach = (np.array(kernel) - 1) * dilate + 1
    return ((sizes + 2 * np.array(pad) - reach) // stride + 1).tolist()


def _convolution(modulated, reach):
    def recipe(S, d):
        """With a reach of 0 every tap rests on a pixel, as when training starts."""
        window, groups, deformable, no_bias = _window(d), d.int(1, 2), d.int(1, 2), d.pick(0, 1)
        taps, sizes = deformable * int(np.prod(window["kernel"])), _outputs((5, 6), **window)
        inputs = [d.var((2, 4, 5, 6)), d.var((2, 2 * taps, *sizes), -reach, reach)]
        if modulated:
            inputs.append(d.forward_only(d.var((2, taps, *sizes), 0, 1)))
        inputs.append(d.var((2, 4 // groups, *window["kernel"])))
        inputs += [] if no_bias else [d.var((2,))]
        return getattr(S.contrib, "Modulated" * modulated + "DeformableConvolution")(
            *inputs,
            num_filter=2,
            num_group=groups,
            num_deformable_group=deformable,
            no_bias=no_bias,
            **window,
        )

    return recipe


def _correlation(multiplies):
    return lambda S, d: S.Correlation(
        *(d.var((2, 2, 7, 8)) for _ in range(2)),
        kernel_size=d.pick(1, 3),
        max_displacement=d.int(0, 2),
        stride1=d.int(1, 2),
        stride2=d.int(1, 2),
        pad_size=d.int(0, 2),
        is_multiply=multiplies,
    )


def _col2im(S, d):
    window, sizes = _window(d), d.shape(2, 5, 6)
    shape = 1, 2 * np.prod(window["kernel"]), np.prod(_outputs(sizes, **window))
    return S.col2im(d.var(shape), sizes, **window)


SCENARIOS = {
    **scenarios(
        {
            "BilinearSampler": _sampler,
            "BilinearSampler on pixels": _sampler_on_pixels,
            "GridGenerator affine": lambda S, d: S.GridGenerator(
                d.var((2, 6)), "affine", d.shape(2)
            ),
            "GridGenerator warp": lambda S, d: S.GridGenerator(d.var((2, 2, *d.shape(2))), "warp"),
            "SpatialTransformer": _transformer,
            "DeformableConvolution at rest": _convolution(False, 0),
            "DeformablePSROIPooling still": _deformable_pooling(True),
        },
        draws=2,
    ),
    **scenarios(
        {
            "ROIPooling": _pooling,
            "ROIAlign": _align((1, 2, 3)),
            "ROIAlign adaptive": _align((-1, 0)),
            "PSROIPooling": _sensitive,
            "DeformablePSROIPooling": _deformable_pooling(False),
            "DeformableConvolution": _convolution(False, 2),
            "ModulatedDeformableConvolution": _convolution(True, 2),
            "Correlation": _correlation(True),
            "Correlation distance": _correlation(False),
            "im2col": lambda S, d: S.im2col(d.var((1, 2, 5, 6)), **_window(d)),
            "col2im": _col2im,
        },
        draws=4,
    ),
    **scenarios({"ROIPooling of no image": _pooling_of_no_image}, draws=1),
}
