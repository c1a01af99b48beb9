"""Networks that reach every kernel of the sample family, with places that go far astray."""

import numpy as np

import minigraph as mx

S = mx.sym
CHANNELS = 37  # whole vectors and a rest, in several bands


def sampling_network(wild=False):
    """A network and its values. The wild ones are huge, infinite or NaN."""
    random = np.random.RandomState(0)
    low = random.uniform(-4, 8, (9, 2))
    values = {
        "data": random.randn(2, CHANNELS, 7, 9),
        "rois": np.column_stack(
            [random.randint(0, 2, 9), low, low + random.uniform(0, 12, (9, 2))]
        ),
        "grid": random.uniform(-1.3, 1.3, (2, 2, 3, 5)),
    }
    for places in (values["rois"], values["grid"]) if wild else ():
        spoilt = random.rand(*places.shape) < 0.4
        places[spoilt] = random.choice([np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9], spoilt.sum())
    data, rois, grid = map(S.var, values)
    outputs = [
        S.ROIPooling(data, rois, (2, 3), 1),
        S.contrib.ROIAlign(data, rois, (2, 3), 1),
        S.contrib.ROIAlign(data, rois, (2, 3), 1, 2),
        S.contrib.PSROIPooling(data, rois, 1, CHANNELS, 3, 1),
        S.BilinearSampler(data, grid),
    ]
    return S.Group(outputs), {name: value.astype("float32") for name, value in values.items()}
