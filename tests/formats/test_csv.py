"""CSV: no sample is lost, integers are exact, and memory follows the array."""

import tracemalloc

import numpy as np
import pytest

import minigraph as mx

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path):
    def column(text, width=1, labels=None, **options):
        (tmp_path / "data.csv").write_text(text, "utf-8")
        (tmp_path / "label.csv").write_text(labels or "")
        batches = mx.io.CSVIter(
            tmp_path / "data.csv", width, labels and tmp_path / "label.csv", **options
        )
        return [(x.label if labels else x.data)[0].asnumpy()[0].tolist() for x in batches]

    return column


@pytest.mark.parametrize("first", ["1.", "Infinity", "-INF", ".5", "+1E2", "1.e1", " 7 "])
def test_no_number_is_taken_for_a_header(read, first):
    assert read(f"{first}\n0.5\n{first}\n") == [[float(first)], [0.5], [float(first)]]


@pytest.mark.parametrize("first", ["1.5f,2.5f", "$1,$2", "5%,6%", "0x1F,0x20", '"",""', "1 ,x"])
def test_no_faulty_sample_is_taken_for_a_header(read, first):
    with pytest.raises(mx.MXNetError, match="line 1, column"):
        read(f"{first}\n3,4\n", 2)


@pytest.mark.parametrize("top", ["id,1stFloor", "2024 sales\n,\na,b", ",x", "# a,b"])
def test_titles_and_headers_may_have_digits(read, top):
    assert read(f"{top}\n3,4\n", 2) == [[3, 4]]


def test_a_sample_of_empty_cells_is_named(read):
    """pandas writes missing values so."""
    with pytest.raises(mx.MXNetError, match="line 1, column 1"):
        read('""\n2\n3\n')
    for text, line in ("1,2\n,\n3,4\n", 2), (",\n1,2\n3,4\n", 1), ("1\t2\n\t\n3\t4\n", 2):
        with pytest.warns(UserWarning, match=f"line {line} has only empty cells"):
            assert read(text, 2) == [[1, 2], [3, 4]]


def test_quotes_after_spaces_and_typeset_minus_signs(read):
    assert read('"1", "\N{MINUS SIGN}2"\n', 2) == [[1, -2]]


@pytest.mark.parametrize(
    "bad, message",
    [
        ("3;x", ", column 2: 'x'"),
        ("3;1_0", ", column 2: '1_0'"),
        ("3;4;5", ": it has 3"),
        ('3;"4', ": a quotation mark"),
        ("3;4,5", ": .*comma in '4,5'"),
    ],
)
def test_a_fault_far_down_is_named_by_its_line(read, bad, message):
    with pytest.raises(mx.MXNetError, match=f"data.csv: line 10002{message}"):
        read("a;b\n" + "1.5;2\n\n" * 5000 + f"{bad}\n1;2\n", 2)


def test_one_decimal_comma_settles_those_that_could_part_thousands(read):
    assert read("1,250\t2\n3,5\t4\n", 2) == [[1.25, 2], [3.5, 4]]


def test_integers_are_exact_in_all_64_bits(read):
    values = [2**53 + 1, 2**63 - 1, -(2**63), 7]
    text = "".join(f"{value}\n" for value in values)
    assert read(text, dtype="int64") == [[value] for value in values]
    assert read("9.007199254740993e15,2.0,-1.5", 3, dtype="int64") == [[2**53 + 1, 2, -1]]
    for dtype in "int64", "float64", "uint8":
        assert read("1\n2\n3\n4\n", labels=text, dtype=dtype) == values


@pytest.mark.parametrize(
    "cell, dtype",
    [("256", "uint8"), ("-1", "uint8"), ("nan", "int32"), ("inf", "int64"), (2**63, "int64")],
)
def test_a_number_that_does_not_fit_is_named(read, cell, dtype):
    with pytest.raises(mx.MXNetError, match=f"line 2, column 2: '{cell}' does not fit in {dtype}"):
        read(f"1,2\n3,{cell}\n", 2, dtype=dtype)


@pytest.mark.parametrize(
    "label, dtype",
    [(300, "uint8"), (-1, "uint8"), (0.5, "int32"), (2049, "float16"), (2**31 + 1, "int32")],
)
def test_a_label_is_kept_in_a_type_that_holds_it(read, label, dtype):
    assert read("1\n", labels=f"{label}\n", dtype=dtype) == [label]


def test_float32_warns_of_a_whole_label_that_it_rounds(read):
    assert read("1\n", labels="0.1\n") == [np.float32(0.1)]
    with pytest.warns(UserWarning, match="16777217.* becomes 16777216 in float32"):
        read("1\n", labels="16777217\n")


def test_a_folder_and_null_are_taken_as_in_mxnet(tmp_path):
    for name, text in ("b", "x\n2\n"), ("a", "1\n"), (".hidden", "?"), ("_SUCCESS", ""):
        (tmp_path / name).write_text(text)
    batch = next(mx.io.CSVIter(tmp_path, 1, "NULL", batch_size=2))
    assert [x.asnumpy().tolist() for x in batch.data + batch.label] == [[[1], [2]], [0, 0]]


def test_reading_needs_little_more_memory_than_the_array(tmp_path):
    path, rows, make = tmp_path / "data.csv", 10_000, mx.io.CSVIter
    path.write_text((",".join(["0.1234"] * 40) + "\n") * rows)
    tracemalloc.start()
    try:
        assert make(path, 40).num_data == rows
        assert tracemalloc.get_traced_memory()[1] < 1.5 * rows * 40 * 4
    finally:
        tracemalloc.stop()
