"""Reading the command line's data files."""

import stat
from pathlib import Path
from typing import Any

from numpy.lib.npyio import NpzFile
from scipy import sparse

from qpsvm.arrays import Array, Matrix
from qpsvm.errors import InputError
from qpsvm.extras import require_extra

_CSR_KEYS = ("data", "indices", "indptr", "shape")


def read_data(path: Path) -> tuple[Matrix, Array]:
    """X and y from an `.npz` archive or, under any other name, a LIBSVM file."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if stat.S_ISDIR(path.stat().st_mode):  # Unlike is_dir, this reports a missing file.
        raise InputError(f"{str(path)!r} is a folder, not a data file")
    if suffixes[-1:] == [".npz"]:
        return _read_archive(path)
    if {".csv", ".tsv"} & set(suffixes[-2:]):
        raise InputError(f"qpsvm reads no CSV files. {_pandas_recipe(path)}")
    datasets = require_extra("sklearn.datasets", "sklearn")
    try:
        X, y = datasets.load_svmlight_file(path)
    except Exception as error:  # The parser and the decompressors raise many types.
        raise InputError(
            f"{str(path)!r} is not a LIBSVM file, with lines like '+1 3:0.5 7:2' in plain ASCII "
            f"with Unix or Windows line ends and no byte-order mark ({error!s:.200}). "
            f"{_pandas_recipe(path)}"
        ) from error
    if len(y) and not X.nnz:
        raise InputError(f"{str(path)!r} has labels but no features, such as '3:0.5'")
    return X, y


def _pandas_recipe(path: Path) -> str:
    separator = ', sep="\\t"' * (".tsv" in path.name.lower())
    return (
        'Load a table in Python, with your label column in place of "label":\n'
        f"    frame = pandas.read_csv({str(path)!r}{separator})\n"
        '    model = qpsvm.solve(frame.drop(columns="label"), frame["label"])'
    )


def _read_archive(path: Path) -> tuple[Matrix, Array]:
    with open(path, "rb") as file:
        try:
            with NpzFile(file, allow_pickle=False) as archive:
                return _matrix(archive), archive["y"]
        except Exception as error:  # Damage surfaces from zipfile and NumPy as a dozen types.
            raise InputError(f"cannot read X and y from {str(path)!r}: {error}") from error


def _matrix(archive: Any) -> Matrix:
    if "y" not in archive or not ("X" in archive or all(key in archive for key in _CSR_KEYS)):
        raise ValueError(f"it holds {list(archive)}; write it with numpy.savez(path, X=X, y=y)")
    if "X" in archive:
        return archive["X"]
    data, indices, starts, shape = (archive[key] for key in _CSR_KEYS)
    if "format" in archive and archive["format"].astype(str) != "csr":
        raise ValueError("a sparse X must be in CSR form")
    X = sparse.csr_array((data, indices, starts), shape=tuple(shape))
    X.check_format(full_check=True)
    return X
