import copy
import json
import os
import pickle
import subprocess
from pathlib import Path

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import fit, noise, run_script, wire

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.ngrc")
    return tmp_path / "model.ngrc"


def test_every_kind_of_copy_has_the_weights_and_the_state_and_shares_neither(model, path, x):
    copies = ngrc.load(path), ngrc.load(str(path)), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    expected, summary = model.forecast(x[-1:], horizon=50, reset=False), model.summary()
    fit(model, noise(100, 3))
    for other in copies:
        assert other.summary() == summary
        assert_array_equal(other.forecast(x[-1:], horizon=50, reset=False), expected)


def test_a_pickle_holds_the_bytes_of_the_file(model, path):
    assert path.read_bytes() in pickle.dumps(model)


def test_a_layer_pickles_with_its_state(x):
    for layer in ngrc.NGReservoir(3, k=3), ngrc.NGReservoir(3, k=1), ngrc.ESNLayer(9, 3), ngrc.Select(1), ngrc.Sin():
        layer(x)
        other = pickle.loads(pickle.dumps(layer))
        assert repr(other) == repr(layer)
        assert_array_equal(other(x), layer(x))


def test_a_readout_may_have_any_name(tmp_path):
    for name in "", 'é\n"\\', '{"checksum":"00000000"}':
        inp = ngrc.reservoir_input(1)
        ngrc.ESNModel(inp, ngrc.CGReadoutLayer(1, 1, name=name)(inp)).save(tmp_path / "é")
        assert ngrc.load(tmp_path / "é").layers[0].name == name


def test_the_file_is_safetensors_with_a_version(model, path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    assert json.loads(header.pop("__metadata__")["ngrc"])["format_version"] == 1
    (weight,) = (entry for entry in header.values() if (entry["dtype"], entry["shape"]) == ("F64", [3, 28]))
    assert content[start:][slice(*weight["data_offsets"])] == model.layers[-1].weight.astype("<f8").tobytes()


def test_a_version_1_file_with_every_layer_gives_the_forecast_recorded_with_it():
    model, known = (
        ngrc.load(FIXTURES / "every-layer-v1.ngrc"),
        json.loads((FIXTURES / "every-layer-v1.json").read_text()),
    )
    forecast, _ = model.forecast((known["history"], known["driver"]), np.zeros((4, 1)), horizon=5, reset=False)
    assert_allclose(forecast, known["forecast"], atol=1e-12)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:300], "truncated"),
        (lambda content: content + b"\0", "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(rb"\"s\":1", rb"\"s\":3"), "checksum"),
        (lambda content: content.replace(rb"version\":1", rb"version\":9"), "version 9, newer.*upgrade"),
        (lambda content: b"", "not an ngrc model"),
        (lambda content: pickle.dumps([1, 2]), "not an ngrc model"),
        (lambda content: (2).to_bytes(8, "little") + b"{}", "not an ngrc model"),
    ],
)
def test_a_damaged_foreign_or_newer_file_is_refused_with_the_reason(path, spoil, message):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"model\.ngrc: .*{message}"):
        ngrc.load(path)


def test_a_missing_file_or_folder_is_an_os_error(model, tmp_path):
    for use in ngrc.load, model.save:
        with pytest.raises(FileNotFoundError, match="absent"):
            use(tmp_path / "absent" / "model.ngrc")


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_save_that_fails_midway_leaves_the_old_file_whole(path):
    before = path.read_bytes()
    script = f"""
        import ngrc, resource
        model = ngrc.load({str(FIXTURES / "every-layer-v1.ngrc")!r})
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            model.save({str(path)!r})
        except OSError as error:
            print(error)
    """
    assert "too large" in run_script(script)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_rust_streams_give_the_bits_of_python_from_the_same_file(tmp_path):
    model = fit(wire(3, alpha=1.0, k=3, s=2), ngrc.lorenz(3000)[0] + noise(3000, 3) / 10)
    model.save(tmp_path / "model.ngrc")
    command = ["cargo", "run", "--quiet", "--release", "--example", "serve", "--", tmp_path / "model.ngrc"]
    printed = subprocess.run(command, cwd=FIXTURES, stdout=subprocess.PIPE, text=True, check=True).stdout
    feeds = [ngrc.lorenz(500, perturb=0, discard=1000 + 100 * sensor)[0] for sensor in range(32)]
    assert [json.loads(line) for line in printed.splitlines()] == model.forecast(feeds, horizon=50)[:, -1].tolist()
