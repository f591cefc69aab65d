import io
import pickle
import zipfile

import h5py
import numpy as np
import pytest

from dbench.errors import InputError
from dbench.inputs import arrays
from dbench.inputs.factors import Description, as_factors
from dbench.inputs.options import ReadOptions, TableOptions
from dbench.inputs.samples import open_samples
from dbench.inputs.table import CODES, FACTORS, read_table

VALUES = np.arange(12.0).reshape(4, 3) / 2


def codes_in(path, key=None):
    return open_samples(path, ReadOptions(codes_key=key, no_factors=True), role=CODES).raw.slabs()[0]


@pytest.mark.parametrize(
    "array", [VALUES, np.asfortranarray(VALUES), VALUES.astype(">f2"), VALUES[..., None, None]]
)
def test_array_forms(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", array)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["codes"], file["other"] = array, [1]
    for name in ("a.npy", "a.npz", "a.h5"):
        np.testing.assert_array_equal(codes_in(tmp_path / name), VALUES)


def test_records_and_text_become_named_factors(tmp_path):
    np.save(tmp_path / "a.npy", np.array([("b", 0.5), ("a", 2)], dtype=[("kind", "U3"), ("size", "f4")]))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["factors"], file["factor_names"] = [["b", "0.5"], ["a", "2"]], ["kind", "size"]
    for name in ("a.npy", "a.h5"):
        factors = as_factors(
            Description(read_table(tmp_path / name, FACTORS, TableOptions()), np.arange(2)), TableOptions()
        )
        assert (factors.names, factors.values.tolist()) == (("kind", "size"), [[1, 0.5], [0, 2]])


def test_an_unclear_array_is_chosen_by_key(tmp_path):
    np.savez(tmp_path / "a.npz", one=VALUES, two=-VALUES)
    with pytest.raises(InputError, match=r"'one' \(4, 3\), 'two' \(4, 3\).*--codes-key"):
        codes_in(tmp_path / "a.npz")
    np.testing.assert_array_equal(codes_in(tmp_path / "a.npz", "two"), -VALUES)
    np.savez(tmp_path / "b.npz", factors=VALUES)
    with pytest.raises(InputError, match="no array named 'codes'"):
        codes_in(tmp_path / "b.npz")


def test_nothing_is_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.save(tmp_path / "a.npy", np.array([Marker()]))
    np.savez(tmp_path / "a.npz", codes=np.array([Marker()]))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Marker()))
    for name in ("a.npy", "a.npz", "a.pkl"):
        with pytest.raises(InputError, match="never unpickles"):
            codes_in(tmp_path / name)
    np.savez(tmp_path / "b.npz", codes=VALUES, metadata=np.array([Marker()]))
    np.testing.assert_array_equal(codes_in(tmp_path / "b.npz"), VALUES)
    assert not (tmp_path / "unpickled").exists()


def test_huge_shapes_are_refused_from_the_header(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)}
    )
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("codes.npy", header.getvalue())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("codes", (10**12, 3), "f8", chunks=(10, 3))
    for name, cause in {"a.npy": "cut short", "a.npz": "cut short", "a.h5": "beyond the limit"}.items():
        with pytest.raises(InputError, match=cause):
            codes_in(tmp_path / name)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.where(VALUES == 2, np.nan, VALUES), "row index 1: column 2 has NaN"),
        (VALUES * 1j, "complex"),
        (np.zeros((4, 2, 2, 2)), "shape"),
        (np.zeros((0, 3)), "shape"),
        (np.float64(1), "shape"),
    ],
)
def test_unusable_values(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=cause):
        codes_in(tmp_path / "a.npy")


def test_every_truncation_is_refused(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", codes=VALUES)
    np.save(tmp_path / "a.npy", VALUES)
    for name in ("a.npz", "a.npy"):
        content = (tmp_path / name).read_bytes()
        for length in range(8, len(content), 7):
            (tmp_path / "cut").write_bytes(content[:length])
            with pytest.raises(InputError, match="cut short"):
                codes_in(tmp_path / "cut")


def test_hdf5_cannot_point_at_other_files(tmp_path):
    (tmp_path / "other.bin").write_bytes(bytes(12))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("codes", (4, 3), "u1", external=[(str(tmp_path / "other.bin"), 0, 12)])
    with pytest.raises(InputError, match="other files"):
        codes_in(tmp_path / "a.h5")


def test_slabs_join_up(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_SLAB_BYTES", 80)
    np.savez_compressed(tmp_path / "a.npz", a=VALUES)
    slabs = list(arrays.list_arrays(tmp_path / "a.npz")["a"].slabs())
    assert [len(slab) for slab in slabs] == [3, 1]
    np.testing.assert_array_equal(np.concatenate(slabs), VALUES)


def test_too_many_values_are_refused_from_the_header(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (480_000, 512))  # a sparse file
    with pytest.raises(InputError, match="limit of 100,000,000 values"):
        codes_in(tmp_path / "a.npy")
