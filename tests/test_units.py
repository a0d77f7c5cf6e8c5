import pytest

from nightring.units import format_size, size_name


@pytest.mark.parametrize("size", [8, 1000, 1024, 128_000, 10**6, 2**31, 512 * 10**6, 250 * 2**20])
def test_a_size_has_one_spelling_in_names_and_in_reports(size):
    assert size_name(size).replace(" ", "") == format_size(size)


@pytest.mark.parametrize(
    ("size", "name"), [(999_936, "976 KiB"), (2**30 - 128, "1 GiB"), (1_500_000, "1.5 MB")]
)
def test_a_long_size_is_rounded_for_readers(size, name):
    assert size_name(size) == name
