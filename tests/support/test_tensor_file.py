from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rlcore.support.tensor_file import DamagedFileError, read_tensors, write_tensors

ANY_ARRAY = arrays.arrays(
    st.sampled_from(["f4", "f8", "i2", "i8", "u1", "?"]), arrays.array_shapes(min_dims=0, min_side=0)
)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.dictionaries(st.text("ab.é ", min_size=1), ANY_ARRAY, max_size=3),
    st.text() | st.floats(allow_nan=False),
    st.data(),
)
def test_checkpoints_round_trip_and_any_changed_byte_is_noticed(saved, description, data):
    (path := Path("file")).unlink(missing_ok=True)
    write_tensors(path, {name: array.T for name, array in saved.items()}, description, durable=False)

    def fingerprint(named, described):
        return {name: (x.dtype, x.shape, x.tobytes()) for name, x in named.items()}, described

    expected = fingerprint({name: array.T for name, array in saved.items()}, description)
    assert fingerprint(*read_tensors(path)) == expected
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    try:
        assert fingerprint(*read_tensors(path)) == expected  # the header's padding carries nothing
    except DamagedFileError as error:
        assert "damaged" in str(error)
