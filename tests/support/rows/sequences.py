"""Rows for the operators on padded sequences, and for CTC."""

import numpy as np

from support.rows import row

LENGTHS = np.array([3, 1, 4], "int32")
LABELS = np.array([[1, 1], [2, 0], [3, 2]], "int32")
ONE_TYPE = {"dtypes": ["float64"]}

ROWS = {
    "SequenceMask": [row((4, 3, 2), LENGTHS, use_sequence_length=True, value=-2)],
    **{
        name: [
            row((4, 3, 2), LENGTHS, use_sequence_length=True),
            row((3, 4), LENGTHS, use_sequence_length=True, axis=1, **ONE_TYPE),
        ]
        for name in ("SequenceLast", "SequenceReverse")
    },
    "CTCLoss": [
        row((4, 3, 4), LABELS),
        row(
            *((4, 3, 5), LABELS, LENGTHS, np.array([2, 1, 0], "int32")),
            use_data_lengths=True,
            use_label_lengths=True,
            blank_label="last",
            **ONE_TYPE,
        ),
    ],
    "WarpCTC": [row((12, 4), LABELS.ravel(), label_length=2, input_length=4)],
}
