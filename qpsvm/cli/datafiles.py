"""Reading the command line's data files."""

import stat
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from numpy.lib.npyio import NpzFile
from scipy import sparse
from xopen import xopen

from qpsvm.arrays import Array, Matrix
from qpsvm.errors import InputError
from qpsvm.extras import require_extra
from qpsvm.svm.data.inputs import read_rows

_CSR_KEYS = ("data", "indices", "indptr", "shape")


class Data(NamedTuple):
    """A file's rows and labels. A LIBSVM file's columns are its indices as they stand, from 0."""

    X: Matrix
    y: Array
    is_libsvm: bool


def read_data(path: Path) -> Data:
    """An `.npz` archive or, under any other name, a LIBSVM file."""
    if stat.S_ISDIR(path.stat().st_mode):  # Unlike is_dir, this reports a missing file.
        raise InputError(f"{str(path)!r} is a folder, not a data file")
    if path.suffix.lower() == ".npz":
        return Data(*_read_archive(path), False)
    if path.suffix.lower() in (".csv", ".tsv"):
        raise InputError(f"qpsvm reads no CSV files. {_pandas_recipe(path)}")
    datasets = require_extra("sklearn.datasets", "sklearn")
    try:
        with xopen(path, encoding="utf-8-sig", errors="replace", threads=0) as file:
            X, y = datasets.load_svmlight_file(BytesIO(file.read().encode()), zero_based=True)
    except OverflowError:
        raise InputError(f"{str(path)!r} has a feature index that is too large") from None
    except Exception as error:  # The parser and the decompressors raise many types.
        raise InputError(
            f"{str(path)!r} is not a LIBSVM file, with lines like '+1 3:0.5 7:2' "
            f"({error!s:.200}). {_pandas_recipe(path)}"
        ) from error
    if not len(y):
        raise InputError(f"{str(path)!r} is empty")
    if not X.nnz:
        raise InputError(f"{str(path)!r} has labels but no features, such as '3:0.5'")
    return Data(read_rows(X)[0], y, True)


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
