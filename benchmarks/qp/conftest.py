"""The folder of published QPs."""

import pytest


@pytest.fixture(scope="session")
def qp_folder(data_folder):
    if data_folder is None or not (data_folder / "qp").is_dir():
        pytest.skip("needs --data")
    return data_folder / "qp"
