import numpy as np

from planner.support.arrays import map_arrays, save_arrays


def test_a_saved_file_maps_aligned_and_opens_in_plain_numpy(tmp_path):
    arrays = {
        "a": np.arange(5),
        "b.c": np.ones((3, 2), np.float32).T,
        "none": np.empty((0, 4)),
        "flag": np.array([True]),
    }
    save_arrays(tmp_path / "file.npz", arrays, {"version": 1})
    mapped, header = map_arrays(tmp_path / "file.npz", verify=True)
    assert header == {"version": 1}
    for name, array in arrays.items():
        np.testing.assert_array_equal(mapped[name], array, strict=True)
        np.testing.assert_array_equal(np.load(tmp_path / "file.npz")[name], array, strict=True)
        assert mapped[name].flags.aligned and not mapped[name].flags.writeable
