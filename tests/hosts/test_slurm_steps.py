import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate.hosts import slurm


@pytest.mark.parametrize(
    ("resources", "count"),
    [
        ("gpu:4(IDX:0-3)", 4),
        ("gpu(IDX:2)", 1),
        ("nic:2(IDX:0-1),gpu:h100:3(IDX:0-1,7)", 3),
        ("gpu:a100:1(IDX:0),gpu:h100:2(IDX:4-5),gpu_mem:no_consume:80G(CNT:0)", 3),
        ("gpu:0(IDX:)", 0),
    ],
)
def test_a_nodes_gpus_are_counted(resources, count):
    assert slurm.gpus_in(resources) == count


@given(st.sets(st.integers(0, 30), min_size=1))
def test_any_set_of_indices_is_counted(starts):
    spans = ",".join(f"{3 * start}-{3 * start + 1}" if start % 2 else str(3 * start) for start in sorted(starts))
    assert slurm.gpus_in(f"gpu(IDX:{spans})") == sum(1 + start % 2 for start in starts)
