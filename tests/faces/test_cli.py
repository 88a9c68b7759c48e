import gzip
import json
import lzma
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import qpsvm
from qpsvm import examples
from qpsvm.cli import main

ROOT = Path(__file__).parents[2]
FILES = ROOT.parent / "shared" / "data" / "files"
X, Y = examples.eight_points()
LIBSVM = "".join(f"{label:+d} 1:{a} 2:{b}\n" for label, (a, b) in zip(Y, X, strict=True))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder, for its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main([*map(str, arguments)]), *capsys.readouterr())


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)


def test_it_prints_the_margin_support_and_certificate(run):
    code, out, err = run("solve", "--example", "eight-points")
    assert (code, err) == (0, "")
    for text in ("1.414213562", "3 rows: 0, 1, 4", "certificate", "0.5, 0.5"):
        assert text in out


def test_json_save_and_plot(run):
    outputs = ("--json", "--save", "model", "--plot", "street.png")
    code, out, _ = run("solve", "--example", "overlap", "--C", 2, "--backend", "osqp", *outputs)
    report, model = json.loads(out), qpsvm.load("model")
    assert (code, report["status"], report["info"]["backend"]) == (0, "solved", "osqp")
    assert (report["w"], report["support"]) == (model.w.tolist(), model.support.tolist())
    assert model.objective == pytest.approx(qpsvm.solve(*examples.overlap(), C=2).objective)
    assert Path("street.png").read_bytes().startswith(b"\x89PNG")


def test_json_holds_no_infinity(run):
    np.savez("same.npz", X=[[1], [1]], y=[b"a", b"b"])
    out = run("solve", "same.npz", "--C", 1, "--json")[1]
    assert json.loads(out, parse_constant=pytest.fail)["margin"] is None


def test_inseparable_data_gives_its_proof(run):
    code, out, err = run("solve", "--example", "xor", "--json", "--plot", "a.svg", "--save", "m")
    report = json.loads(out)
    assert (code, report["status"], report["indices"]) == (3, "not_separable", [0, 1, 2, 3])
    assert report["point"] == pytest.approx([0.5, 0.5])
    assert "--C" in err
    assert [path.name for path in Path().iterdir()] == ["a.svg"]
    assert run("solve", "--example", "xor", "--rbf", 1)[0] == 0


def test_a_limit_has_its_own_exit_code(run):
    code, out, err = run("solve", "--example", "blobs", "--max-iter", 1, "--json")
    assert (code, json.loads(out)["status"]) == (4, "not_converged")
    assert "max_iter" in err


def test_compare_prints_the_table(run):
    code, out, _ = run("compare", "--example", "eight-points")
    assert code == 0
    assert all(name in out for name in ("active_set", "osqp", "clarabel", "cvxpy", "1.41421"))


def save_csr(path, **changes):
    rows = sparse.csr_array(X)
    parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": X.shape}
    np.savez(path, y=Y, **parts | changes)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("data", lambda path: path.write_bytes(LIBSVM.encode())),
        ("crlf.txt", lambda path: path.write_bytes(LIBSVM.replace("\n", "\r\n").encode())),
        ("data.gz", lambda path: path.write_bytes(gzip.compress(LIBSVM.encode()))),
        ("data.GZ", lambda path: path.write_bytes(gzip.compress(LIBSVM.encode()))),
        ("data.xz", lambda path: path.write_bytes(lzma.compress(LIBSVM.encode()))),
        ("data.csv.libsvm", lambda path: path.write_bytes(LIBSVM.encode("utf-8-sig"))),
        ("dense.npz", lambda path: np.savez_compressed(path, X=X, y=Y.astype(str))),
        ("sparse.npz", save_csr),
    ],
)
def test_each_kind_of_file_gives_the_same_model(name, write, run):
    write(Path(name))
    assert json.loads(run("solve", name, "--json")[1])["w"] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("name", "rows"), [("a1a", 1605), ("heart_scale", 270), ("agaricus.txt.test", 1611)]
)
def test_published_files_load(name, rows, run):
    if not FILES.exists():
        pytest.skip("needs the shared data")
    assert json.loads(run("solve", FILES / name, "--C", 1, "--json")[1])["rows"] == rows


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("absent", lambda path: None, "No such file"),
        ("folder", Path.mkdir, "is a folder"),
        ("empty", Path.touch, "empty"),
        ("words", lambda path: path.write_text("a,b\n1,2\n"), "read_csv"),
        ("labels", lambda path: path.write_text("1\n-1\n"), "no features"),
        ("nan", lambda path: path.write_text("1 1:nan\n-1 1:2\n"), "NaN"),
        ("huge", lambda path: path.write_text("1 1:1\n2 2000000000:2\n"), "features needs"),
        ("huger", lambda path: path.write_text("1 1:1\n2 9000000000:2\n"), "too large"),
        ("binary", lambda path: path.write_bytes(bytes(range(256))), "not a LIBSVM file"),
        ("cut.npz", lambda path: path.write_bytes(b"PK\x03\x04"), "cannot read"),
        ("keys.npz", lambda path: np.savez(path, X, Y), "X=X, y=y"),
        ("pickled.npz", lambda path: np.savez(path, X=X, y=Y.astype(object)), "pickle"),
        ("wild.npz", lambda path: save_csr(path, shape=(8, 1)), "cannot read"),
    ],
)
def test_bad_files_are_explained(name, write, message, run):
    write(Path(name))
    code, out, err = run("solve", name)
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--C", "nan"], "C must be"),
        (["--C", "1", "2"], "--folds"),
        (["--C", "1", "--folds", "9"], "from 2 to 4"),
        (["--class-weight", "7=2"], "the labels are -1, 1"),
        (["--gamma", "1"], "for --poly"),
        (["--rbf", "0"], "gamma"),
        (["--backend", "nope"], "nope"),
        (["--save", "./data.npz"], "overwrite"),
        (["--save", "absent/model"], "folder that exists"),
        (["--plot", "street.doc"], ".png"),
    ],
)
def test_bad_options_are_explained(options, message, run):
    np.savez("data.npz", X=X, y=Y)
    code, out, _ = run("solve", "data.npz", "--json", *options)
    assert (code, json.loads(out)["status"]) == (2, "bad_input")
    assert message in json.loads(out)["message"]


@pytest.mark.parametrize(("name", "separator"), [('it\'s "a".CSV', ","), ("table.tsv", "\t")])
def test_the_two_lines_for_a_table_work(name, separator, run):
    pd.DataFrame(X).assign(label=Y).to_csv(name, index=False, sep=separator)
    code, _, err = run("solve", name)
    names = {"pandas": pd, "qpsvm": qpsvm}
    for line in err.splitlines()[-2:]:
        exec(line.strip(), names)
    assert code == 2
    assert names["model"].margin == pytest.approx(2**0.5)


def test_help_loads_no_solver():
    result = python(
        "import runpy, sys; sys.modules.update(numba=None, scipy=None); sys.argv[1:] = ['--help']\n"
        "runpy.run_module('qpsvm', run_name='__main__')"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "Exit codes" in result.stdout


def test_without_extras_examples_solve_and_the_rest_say_what_to_install():
    result = python(
        "import sys; sys.modules.update(sklearn=None, matplotlib=None, pandas=None, dask=None)\n"
        "from qpsvm.cli import main\n"
        "assert main(['solve', '--example', 'blobs']) == 0\n"
        "assert main(['solve', '--example', 'blobs', '--plot', 'unused.png']) == 2\n"
        "assert main(['solve', 'pyproject.toml']) == 2\n"
        "import qpsvm.estimator"
    )
    commands = [line.split("with: ")[1] for line in result.stderr.splitlines() if "pip" in line]
    assert commands == [f'pip install ".[{extra}]"' for extra in ("plot", "sklearn", "sklearn")]
