import pytest

from dbench.paths import without_paths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No such file: '/home/ada/my data/x.npz'", "No such file: 'x.npz'"),
        (r"cannot open C:\Users\ada\x.npz", "cannot open x.npz"),
        (r"No such file: 'C:\\Users\\ada\\x.npz'", "No such file: 'x.npz'"),
        ("dci_rf/completeness is 1/0 or a / b", "dci_rf/completeness is 1/0 or a / b"),
    ],
)
def test_paths_lose_their_folders(text, expected):
    assert without_paths(text) == expected
