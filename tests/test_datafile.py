import ast
import bz2
import gzip
import io
import lzma
import re
import shlex
import struct

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from dsmjax.model.data.samples import as_samples
from dsmjax.study.io.datafile import read_samples

X = np.array([[1.5, -2.0, 0.25], [0.0, 1300.5, -7.0], [4.0, 0.125, 6.5], [-1.0, 2.0, 0.5]])
PLAIN = "1.5,-2,0.25\n0,1300.5,-7\n4,0.125,6.5\n-1,2,0.5\n"
NAMED = "a,b,c\n" + PLAIN
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def prefixed(*cells):
    return "".join(f"{a},{b}\n" for a, b in zip(cells, PLAIN.split(), strict=True))


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (PLAIN, {}),
        (NAMED, {}),
        *((NAMED.replace(",", mark), {}) for mark in (";", "\t", "|", " ", "   ", ", ")),
        *((NAMED.replace("\n", end), {}) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,\n")),
        ("\ufeff" + PLAIN, {}),
        ("\n# made in May, by me\n" + PLAIN.rstrip(), {}),
        ("Results of May\n\n" + NAMED, {}),
        ("Results of May\n" + PLAIN, {}),
        ("sep=;\n" + PLAIN.replace(",", ";"), {}),
        ('"größe; cm","b","c"\n' + PLAIN.replace("1.5", '"1.5"'), {}),
        (PLAIN.replace("-", "−").replace("1.5", "15e-1"), {}),
        (",a,b,c\n" + prefixed(0, 1, 2, 3), {}),
        (",0,1,2\n" + prefixed(7, 1, 9, 3), {}),
        ('"",a,b,c\n' + prefixed("w", "x", "y", "z"), {}),
        ("0,1,2\n" + PLAIN, {"header": True}),
        (("a,b,c\n" + prefixed('"1"', '"2"', '"3"', '"4"')).replace(",", " "), {}),
        ("a,b,c\n" + prefixed("w", "x", "y", "z"), {}),
        (PLAIN + "# end\n", {}),
        ("Exported May 3, 2024\n" + NAMED, {}),
        ("Spectra\n400,402,404\n" + PLAIN, {"header": True}),
        ("# by me today\n400,402,404\n" + PLAIN, {"header": True}),
        ("# a,b,c\n" + PLAIN, {"header": True}),
        ('"a\nin cm",b,c\n' + PLAIN, {}),
        (",a,b,c\n" + prefixed(*"wxyz") + "Total,4.5,1300.625,0.25\nMean,1,,\n", {}),
        ("id,a,b,c\n" + prefixed(1, 2, 3, 4) + "TOTAL:,4.5,1300.625,0.25\n", {"drop": "id"}),
        ("size,a,b,c\n" + prefixed("low", "average", "high", "average"), {"drop": 1}),
        ("0,1,2,3\n" + prefixed(1, 2, 3, 4), {"header": True, "drop": [1]}),
        (GERMAN.replace(";", " "), {"decimal": ","}),
        ("kind,a,b,c\n" + prefixed("w", "x", "y", "z"), {"drop": ["kind"]}),
        (prefixed(1, 2, 3, 4), {"drop": [1]}),
        (GERMAN, {"decimal": ","}),
        (GERMAN.replace("1300", "1.300"), {"decimal": ","}),
        (PLAIN.replace("1300.5", '"1,300.5"'), {"decimal": "."}),
    ],
)
def test_every_way_to_write_a_table_gives_the_same_numbers(write, text, options):
    np.testing.assert_array_equal(read_samples(write(text), **options), X)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (NAMED.replace("0.125", "NaN"), {}, r"line 4, column 2 \('b'\): 'NaN' is a missing"),
        ("\n\n" + PLAIN.replace("0.125", ""), {}, "line 5, column 2: '' is a missing"),
        (PLAIN.replace("1.5", ""), {}, "line 1, column 1: '' is a missing"),
        (PLAIN.replace("1.5", "#N/A"), {}, "line 1, column 1: '#N/A' is a missing"),
        ("NA,NA,NA\n" + PLAIN, {}, "line 1, column 1: 'NA' is a missing"),
        (PLAIN.replace("6.5", "1e999"), {}, "line 3, column 3: '1e999' is not finite"),
        (prefixed("w", "x", "y", "z"), {}, "line 1, column 1: 'w' is not a number.*--drop 1"),
        (PLAIN + "1,2\n", {}, "ragged: line 1 has 3 columns, but line 5 has 2"),
        ("a,b\n" + PLAIN, {}, "header on line 1 has 2 columns, but line 2 has 3"),
        ("mass\n1,5\n2,25\n", {}, "decimal commas"),
        (GERMAN, {}, "line 1, column 1: '1,5' has a comma.*--decimal"),
        (PLAIN, {"decimal": ","}, "'1.5' is not a number with the decimal mark ','"),
        ("145;1.131\n2.497;12\n", {}, "line 1, column 2: the point in '1.131' may.*--decimal"),
        ("0,1,2\n" + PLAIN, {}, "line 1 counts up like a header.*--no-header"),
        ("4000,3998,3996\n" + PLAIN, {}, "line 1 counts down like a header"),
        ("40050,91020,42010\n" + 3 * PLAIN, {}, "line 1 stands out like a header"),
        (prefixed(0, 1, 2, 3), {}, "column 1 looks like an index.*--drop 1.*--keep-all"),
        (prefixed(3, 1, 4, 2), {}, "column 1 looks like an index"),
        ("a,b,Label\n" + PLAIN, {}, r"column 3 \('Label'\) looks like an index or a label"),
        (NAMED, {"header": False}, "line 1, column 1: 'a' is not a number"),
        (NAMED, {"drop": ["z"]}, "no column 'z'"),
        (NAMED, {"drop": [1, 2, 3]}, "no column left"),
        (NAMED, {"array": "x"}, "only to a .npz"),
        ("0,1,2\n" + PLAIN, {"header": True, "drop": ["2"]}, "'2' could mean several columns"),
        ("a,b,label\ncm,kg,code\n" + PLAIN, {}, "column 3 .* looks like an index or a label"),
        ("a,b\n" + 5 * "1,7\n3,2\n" + "20,45\n", {}, "line 12 is the sum of the others"),
        (",a,b,c\n" + prefixed("w", "Subtotal", "y", "z"), {}, "line 3 is named as a total"),
        ("5,2\n5,2\n5,2\n", {}, "constant: all 3 rows"),
        ("a,b\n5,2\n", {}, "at least two samples"),
        ("", {}, "no line of numbers"),
        (NAMED.encode("utf-16"), {}, "not UTF-8"),
    ],
)
def test_a_bad_or_ambiguous_table_says_where_and_why(write, content, options, message):
    with pytest.raises(ValueError, match=f"data.csv: .*{message}") as error:
        read_samples(write(content), **options)
    assert "\n" not in str(error.value)


def advice(message, action):
    """The options that a message offers, as Python and the command line each spell them."""
    python, flags = re.search(rf"{action}=(\[.*?\]|True) \((.*?)\)", message).groups()
    words = shlex.split(flags)
    assert set(words[::2]) == {f"--{action}"}
    return ast.literal_eval(python), words[1::2] or True


@pytest.mark.parametrize("spelling", [0, 1], ids=["python", "command"])
@pytest.mark.parametrize(
    "names",
    ["name,id,a,b,c,label", "0,1,2,3,4,5", "2,1,3,4,5,6", "my name,row,x,x,x,Class", None],
)
def test_following_the_advice_leaves_the_coordinates(write, names, spelling):
    x = np.random.default_rng(0).normal(size=(12, 3))
    table = pd.DataFrame({"name": list("abcdefghijkl"), "id": range(12)} | dict(enumerate(x.T)))
    is_named = names and names[0].isalpha()
    table[3] = np.arange(12) % 2 if is_named else np.arange(12)[::-1]
    path, options = write(f"{names or ''}\n" + table.to_csv(header=False, index=False)), {}
    if names == "2,1,3,4,5,6":
        options["header"] = True
    for _ in range(5):
        try:
            return np.testing.assert_array_equal(read_samples(path, **options), x)
        except ValueError as error:
            action = "header" if "--header" in str(error) else "drop"
            options[action] = advice(str(error), action)[spelling]
    pytest.fail(f"the advice does not end: {options}")


FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("abcd"))
DIGITS = pd.DataFrame(load_digits().data).add_prefix("pixel")


def integers(low, high, shape):
    return np.random.default_rng(1).integers(low, high, shape)


@pytest.fixture(params=["frame", "file"])
def read(request, write):
    if request.param == "frame":
        return as_samples
    return lambda frame: read_samples(write(frame.to_csv()))


@pytest.mark.parametrize("frame", [FRAME, DIGITS[:12]], ids=["normal", "digits"])
@pytest.mark.parametrize("summarise", [pd.DataFrame.describe, lambda x: x.agg(["sum", "count"])])
def test_statistics_are_left_out_if_named_and_refused_if_not(read, frame, summarise):
    table = pd.concat([frame, summarise(frame)])
    np.testing.assert_array_equal(read(table), frame)
    with pytest.raises(ValueError, match=f"(row {len(frame)}|line {len(frame) + 2}) is the"):
        read(table.reset_index(drop=True))


@pytest.mark.parametrize(("n", "decimals"), [(200, 2), (200, 1), (12, 2)])
def test_a_total_is_found_after_rounding(read, n, decimals):
    table = pd.DataFrame(np.vstack([FRAME[:n], FRAME[:n].sum()]), columns=FRAME.columns)
    with pytest.raises(ValueError, match="is the sum of the others"):
        read(table.round(decimals))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("row", np.r_[:100, 101:201]),
        ("idx", np.arange(200) * 2),
        ("step", np.arange(200) * 50),
        ("row", np.random.default_rng(1).permutation(600)[:200]),
        ("sampleId", integers(0, 10**6, 200)),
    ],
)
def test_an_index_is_refused_wherever_it_stands(read, name, values):
    with pytest.raises(ValueError, match=f"'{name}'.* looks like an index"):
        read(FRAME.assign(**{name: values}))


@pytest.mark.parametrize(("frame", "n"), [(FRAME, 150), (FRAME, 10), (DIGITS, 50)])
def test_the_row_numbers_of_a_shuffled_subset_are_refused(write, frame, n):
    subset = frame.sample(n, random_state=0)
    path = write(subset.to_csv(header=False))
    with pytest.raises(ValueError, match="column 1 .*looks like an index"):
        as_samples(pd.read_csv(path, header=None))
    with pytest.raises(ValueError, match="column 1 looks like an index") as error:
        read_samples(path)
    x = read_samples(path, drop=advice(str(error.value), "drop")[0])
    np.testing.assert_array_equal(x, subset)


@pytest.mark.parametrize(
    "frame",
    [
        DIGITS,
        DIGITS[:9],
        FRAME[:3],
        FRAME.round(1),
        FRAME.sort_values("b"),
        FRAME[:4].set_axis(["5%", "25%", "50%", "75%"]),
        FRAME.assign(a=integers(0, 10**7, 200), acid=integers(0, 300, 200)),
        pd.DataFrame(integers(0, 10**6, (50, 3))),
        pd.DataFrame(integers(0, 256, (30, 300))),
        pd.DataFrame(np.vstack([integers(0, 256, (255, 16)), np.full(16, 255)])),
        pd.DataFrame(np.random.default_rng(1).poisson(100, (100, 2))),
    ],
)
def test_ordinary_data_are_read_whole(read, frame):
    np.testing.assert_array_equal(read(frame), frame)


def test_keeping_one_column_does_not_settle_the_next(write):
    path, keep = write("id,a,label\n" + PLAIN), None
    for name in ("id", "label"):
        with pytest.raises(ValueError, match=f"'{name}'.* looks like") as error:
            read_samples(path, keep=keep)
        keep = advice(str(error.value), "keep")[1]
    np.testing.assert_array_equal(read_samples(path, keep=keep), X)


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("names", ["a,b,label", "columns: a b label", "names=['a', 'b', 'label']"])
def test_the_header_of_savetxt_is_read(tmp_path, delimiter, header, names):
    np.savetxt(path := tmp_path / "x.txt", X, delimiter=delimiter, header=names)
    with pytest.raises(ValueError, match="'label'.* looks like an index or a label"):
        read_samples(path, header=header)
    np.testing.assert_array_equal(read_samples(path, header=header, drop=["label"]), X[:, :2])


@pytest.mark.parametrize(("module", "ending"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")])
def test_tables_and_idx_files_may_be_compressed(write, module, ending):
    path = write(module.compress(NAMED.encode()), f"x.csv.{ending}")
    np.testing.assert_array_equal(read_samples(path), X)
    idx = b"\0\0\x0b\x03" + struct.pack(">3I4h", 2, 1, 2, 1, -2, 300, 4)
    for path in write(idx, "x-idx3"), write(module.compress(idx), f"x-idx3.{ending}"):
        np.testing.assert_array_equal(read_samples(path), [[1, -2], [300, 4]])


def test_every_digit_is_read(write):
    x = np.random.default_rng(0).normal(size=(50, 3)) * [1e-200, 1, 1e200]
    np.testing.assert_array_equal(read_samples(write(pd.DataFrame(x).to_csv())), x)


def test_booleans_are_numbers(write):
    x = read_samples(write("a,b\nTrue,2\nFALSE,0.5\n"))
    np.testing.assert_array_equal(x, [[1, 2], [0, 0.5]])


def test_what_looks_like_a_header_or_an_index_can_be_kept(write):
    x = read_samples(write("0,1,2\n1,9,4\n2,3,1\n"), header=False, drop=[])
    np.testing.assert_array_equal(x, [[0, 1, 2], [1, 9, 4], [2, 3, 1]])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text('012.,;\t "\n#ae-', max_size=30), st.sampled_from([None, True, False]))
def test_any_text_gives_samples_or_a_message(tmp_path_factory, text, header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    try:
        x = read_samples(path, header=header)
    except ValueError as error:
        assert str(error).startswith(str(path))
    else:
        assert x.ndim == 2 and len(x) >= 2 and np.isfinite(x).all()


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f2", "?"])
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_images_of_any_real_type_are_flattened(write, save, dtype):
    images = np.asfortranarray(np.random.default_rng(0).integers(0, 4, (5, 2, 3, 3)).astype(dtype))
    x = read_samples(write(saved(save, images), "x.npy" if save is np.save else "x.NPZ"))
    assert x.dtype == np.float64
    np.testing.assert_array_equal(x, [image.ravel() for image in images])


def test_one_of_several_arrays_must_be_chosen(write):
    path = write(saved(np.savez, x=X, y=np.arange(4)), "data.npz")
    np.testing.assert_array_equal(read_samples(path, array="x"), X)
    with pytest.raises(ValueError, match="several arrays.*--array.*'x', 'y'"):
        read_samples(path)
    with pytest.raises(ValueError, match="no array 'z'"):
        read_samples(path, array="z")


class LeavesATrace:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz")])
def test_nothing_is_unpickled(write, tmp_path, save, name):
    path = write(saved(save, np.full((2, 2), LeavesATrace(tmp_path / "trace"))), name)
    with pytest.raises(ValueError, match="never unpickled"):
        read_samples(path)
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (saved(np.save, np.where(X == 6.5, np.nan, X)), "x.npy", r"index \[2, 2\] is nan"),
        (saved(np.save, X[0]), "x.npy", r"shape \(3,\)"),
        (saved(np.save, X * 1j), "x.npy", "complex128"),
        (saved(np.save, X.astype(str)), "x.npy", "real numbers"),
        (saved(np.save, X)[:-8], "x.npy", "damaged"),
        (saved(np.savez, X)[:-8], "x.npz", "damaged"),
        (saved(np.savez), "x.npz", "no array"),
        (saved(np.save, X.astype(jnp.bfloat16)), "x.npy", "bfloat16.*astype\\('float32'\\)"),
        (gzip.compress(PLAIN.encode())[:-9], "x.csv.gz", "damaged"),
        (b"\0\0\x08\x02" + struct.pack(">2I", 3, 3) + bytes(8), "x-ubyte", "damaged IDX"),
        (b"PAR1\0\0", "x.parquet", "save it as CSV"),
        (b"", "x.npy", "damaged"),
        (PLAIN, "x.npy", "not the NumPy file"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_array_says_why(write, content, name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_samples(write(content, name))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match="absent.npy: No such file"):
        read_samples(tmp_path / "absent.npy")
