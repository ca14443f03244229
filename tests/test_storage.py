"""Plain data keeps its values and types on disk, however a long list is stored."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cairn.training.storage import read_data, write_data

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
PATHS = arrays(np.float32, st.tuples(st.integers(0, 3), st.just(2)))
ARRAYS = arrays(st.sampled_from([np.int64, bool]), st.sampled_from([(), (2,), (2, 1)]))
RECORDS = st.fixed_dictionaries({"id": SCALARS, "path": PATHS})
ITEMS = [SCALARS, PATHS, ARRAYS, RECORDS, st.dictionaries(st.sampled_from("ab"), SCALARS)]


@settings(max_examples=80)
@given(st.one_of(st.lists(items, min_size=7, max_size=12) for items in [*ITEMS, st.one_of(ITEMS)]))
def test_list_round_trips(items):
    with tempfile.TemporaryDirectory() as directory:
        write_data(path := Path(directory, "data.pt"), {"items": items})
        assert repr(read_data(path)["items"]) == repr(items)


def test_stored_object_count_does_not_grow_with_the_record_count():
    def count_objects(value):
        if not isinstance(value, dict | list):
            return 1
        return sum(map(count_objects, value.values() if isinstance(value, dict) else value))

    records = [{"id": index, "path": np.zeros((index % 3, 2))} for index in range(1000)]
    write_data(Path("data.pt"), {"records": records})
    assert count_objects(torch.load("data.pt", weights_only=True)) == 3
