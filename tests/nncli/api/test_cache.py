"""The network cache gives the bits of a fresh load, and never a stale or damaged network."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import nncli
from nncli._cache import entry, entry_file, objects
from nncli.runtime.backends import Call, create
from nncli.runtime.backends.cpu.executor import instruction_sets
from nncli.runtime.backends.cpu.formats import packing
from nncli.runtime.execution import loaded_network
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.memory.store import WeightStore
from nncli.runtime.network import Symbol
from nncli.runtime.options import Options
from support import cases  # noqa: F401 - it adds to CASES
from support import tflite_models as tflite
from support.case_maker import CASES, make_case
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, SEVEN, nncli_json, refusal, write_model
from support.commands import nncli as command
from support.decoders import save_decoder


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def parses(monkeypatch):
    """It grows with each load that does not come from the cache."""
    calls, prepare = [], loaded_network.prepare
    monkeypatch.setattr(
        loaded_network, "prepare", lambda *a, **k: calls.append(a) or prepare(*a, **k)
    )
    return calls


def outputs(network):
    (port,) = network.inputs
    values = np.random.default_rng(0).integers(0, 9, (1, *port.shape[1:]))
    return network.run({port.name: values.astype(port.dtype)})


def scaling(folder, factor):
    graph = f"(float[1, 2] x) => (float[1, 2] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"
    return write_model(folder, graph)


def scaled(path, folder):
    return nncli.load(path, cache=folder).run({"x": [[1, 2]]})["y"].tolist()


@pytest.mark.parametrize("as_bytes", [False, True])
@pytest.mark.parametrize("sample", [DIGITS_ONNX, DIGITS_TFLITE])
def test_the_second_load_neither_parses_nor_packs(sample, as_bytes, folder, parses, monkeypatch):
    model = sample.read_bytes() if as_bytes else sample
    first = nncli.load(model, cache=folder)
    for name in ("pack_floats", "pack_words", "pack_winograd"):
        monkeypatch.delattr(packing, name)
    second = nncli.load(model, cache=folder, threads=3)
    assert len(parses) == 1
    np.testing.assert_equal(outputs(second), outputs(first))
    assert repr((second.inputs, second.metadata)) == repr((first.inputs, first.metadata))


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_layer_comes_back_with_the_same_bits(name):
    for seed, dtype in enumerate(CASES[name][1]):
        (network, inputs), stores = make_case(name, dtype, seed), (WeightStore(), WeightStore())
        backends = [create("cpu", Options(1))]
        stores[0].adopt(network)
        program = CompiledGraph(network, backends, stores[0])
        copy, packed = objects.load(objects.dump((network, stores[0].derived_from(network))), None)
        stores[1].restore(packed)
        restored = CompiledGraph(copy, backends, stores[1])
        assert not stores[1]._restored, "it packed them again"
        np.testing.assert_equal(restored.run(inputs, Call({})), program.run(inputs, Call({})))


def test_sizes_stay_related_however_long_their_chain():
    a, b = Symbol("a"), Symbol("b")
    last = a
    for _ in range(5000):
        last = (last + 1) // 2
    a, b, product, last = objects.load(objects.dump((a, b, a * b * 3, last)), None)
    assert b * 3 * a is product and product // 3 is a * b
    for _ in range(5000):
        a = (a + 1) // 2
    assert a is last


def test_strings_branches_and_narrow_types(tmp_path, folder, parses):
    graph = """(string[2] words, bool c, float[n] x) => (string[m] upper, float[n] y, bfloat16[n] z)
    {
        upper = StringNormalizer <case_change_action = "UPPER", stopwords = ["a"]> (words)
        y = If(c) <then_branch = t () => (float[n] p) { p = Neg(x) },
                   else_branch = e () => (float[n] q) { q = Abs(x) }>
        z = Cast <to = 16> (x)
    }"""
    path = write_model(tmp_path, graph)
    for _ in range(2):
        got = nncli.load(path, cache=folder).run({"words": ["a", "b"], "c": True, "x": [1.001, 2]})
        assert [one.tolist() for one in got.values()] == [["B"], [np.float32(-1.001), -2], [1, 2]]
    assert len(parses) == 1


@pytest.mark.parametrize("precision", ["float32", "int4"])
def test_a_generator_has_an_entry_of_its_own(precision, tmp_path, folder, parses):
    save_decoder(tmp_path, precision=precision)
    nncli.load(tmp_path, cache=folder)
    first, second = (nncli.load_generator(tmp_path, cache=folder) for _ in range(2))
    assert len(parses) == 2
    tokens = [list(one.generate([1, 2], max_tokens=9, stop_tokens=[])) for one in (first, second)]
    assert tokens[0] == tokens[1] and len(tokens[0]) == 9


def test_a_cached_network_pickles_traces_and_takes_other_shapes(tmp_path, folder):
    path = scaling(tmp_path, 2)
    network = [nncli.load(path, cache=folder, strict=False) for _ in range(2)][1]
    shutil.rmtree(folder)
    assert network.run({"x": [[1, 2, 3]]})["y"].tolist() == [[2, 4, 6]]
    assert network.trace({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]
    assert pickle.loads(pickle.dumps(network)).run({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]
    assert not folder.exists()


def test_a_changed_model_replaces_its_entry_though_its_size_and_time_stay(tmp_path, folder):
    path = scaling(tmp_path, 2)
    before = path.stat()
    assert scaled(path, folder) == [[2, 4]]
    assert scaling(tmp_path, 3).stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scaled(path, folder) == [[3, 6]]
    assert len(os.listdir(folder)) == 1


def test_models_that_are_given_as_bytes_are_told_apart(tmp_path, folder):
    for factor in (2, 3, 2):
        assert scaled(scaling(tmp_path, factor).read_bytes(), folder) == [[factor, 2 * factor]]


def test_changed_or_missing_external_weights(tmp_path, folder, parses):
    path, weights = tmp_path / "m.onnx", tmp_path / "w"
    onnx.save(onnx.load(DIGITS_ONNX), path, save_as_external_data=True, location="w")
    before = outputs(nncli.load(path, cache=folder))
    np.testing.assert_equal(outputs(nncli.load(path, cache=folder)), before)
    assert len(parses) == 1
    (-np.fromfile(weights, np.float32)).tofile(weights)
    after = outputs(nncli.load(path, cache=folder))
    assert not np.array_equal(after["scores"], before["scores"])
    np.testing.assert_equal(after, outputs(nncli.load(path)))
    weights.unlink()
    with pytest.raises(nncli.ModelError, match="'w' is missing"):
        nncli.load(path, cache=folder)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "exact"},
        {"rounding": "tflite-micro"},
        {"backends": ["reference"]},
        {"limits": {"layers": 1000}},
    ],
    ids=str,
)
def test_other_options_have_another_entry(options, folder, parses):
    for given in ({}, options, {}, options):
        nncli.load(DIGITS_TFLITE, cache=folder, **given)
    assert len(parses) == 2


def test_each_signature_has_its_entry(folder):
    graphs = [
        tflite.Graph(tflite.Op(name, [tflite.fed(tflite.floats(2))], [tflite.result(shape=[2])]))
        for name in ("ABS", "NEG")
    ]
    path = tflite.save(*graphs, signatures={"a": (0, ["x"], ["y"]), "b": (1, ["x"], ["y"])})
    for name, wanted in [("a", [1, 2]), ("b", [-1, 2])] * 2:
        network = nncli.load(path, signature=name, cache=folder)
        assert network.run({"x": [1, -2]})["y"].tolist() == wanted


def test_another_processor_version_or_plugin_has_another_entry(folder, parses, monkeypatch):
    for isa in instruction_sets():
        monkeypatch.setenv("NNCLI_ISA", isa)
        nncli.load(DIGITS_TFLITE, cache=folder)
    monkeypatch.setattr(entry, "_version", lambda: "another")
    nncli.load(DIGITS_TFLITE, cache=folder)
    nncli.register_operator("Unused", np.negative)
    nncli.load(DIGITS_TFLITE, cache=folder)
    assert len(parses) == len(os.listdir(folder)) == len(instruction_sets()) + 2


def test_a_model_that_calls_a_plugin_is_not_cached(tmp_path, folder):
    path = write_model(tmp_path, "(float[1, 2] x) => (float[1, 2] y) { y = acme.Scale(x) }")
    for function, wanted in (np.negative, [[-1, -2]]), (np.square, [[1, 4]]):
        nncli.register_operator("Scale", function)
        with pytest.warns(UserWarning, match="Scale is your own code"):
            assert scaled(path, folder) == wanted


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "cut in the digest": lambda data: data[:9],
    "cut in the header": lambda data: data[:40],
    "cut in the weights": lambda data: data[:-1],
    "longer": lambda data: data + b"\0",
    "zeros": lambda data: bytes(len(data)),
    "a bit of the digest": lambda data: flipped(data, 3),
    "a bit of the header's length": lambda data: flipped(data, 22),
    "a bit of the network": lambda data: flipped(data, data.index(b"conv2")),
    "a bit of the weights": lambda data: flipped(data, len(data) - 500),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(damage, folder, parses):
    wanted = outputs(nncli.load(DIGITS_ONNX, cache=folder))
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert nncli_json("cache", "--cache", folder)["entries"][0]["model"] is None
    for _ in range(2):
        np.testing.assert_equal(outputs(nncli.load(DIGITS_ONNX, cache=folder)), wanted)
    assert len(parses) == 2


def test_an_entry_under_anothers_name_is_not_used(folder, parses):
    nncli.load(DIGITS_ONNX, cache=folder)
    (plain,) = folder.iterdir()
    nncli.load(DIGITS_ONNX, cache=folder, precision="exact")
    (exact,) = set(folder.iterdir()) - {plain}
    plain.replace(exact)
    nncli.load(DIGITS_ONNX, cache=folder, precision="exact")
    assert len(parses) == 3


@pytest.mark.parametrize(
    "name",
    [
        "os\nmkdir",
        "builtins\nexec",
        "nncli._cache.objects\nimport_module",
        "nncli.runtime.memory.owners\nnp.load",
        "nncli.runtime.backends\ncreate",
    ],
)
def test_an_entry_that_names_code_is_rebuilt_and_the_code_does_not_run(name, folder, parses):
    nncli.load(DIGITS_ONNX, cache=folder)
    (path,) = folder.iterdir()
    header = entry_file.mapped(path)[0]
    call = f"c{name}\n(V{folder / 'made'}\ntR.".encode()
    entry_file.NewFile(header, [np.frombuffer(call, np.uint8)]).save(path, 0o600)
    nncli.load(DIGITS_ONNX, cache=folder)
    assert len(parses) == 2 and list(folder.iterdir()) == [path]


def loading(folder, prelude=""):
    code = f"import nncli\n{prelude}\nnncli.load({str(DIGITS_ONNX)!r}, cache={str(folder)!r})"
    return subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True)


def test_processes_fill_it_at_once(folder, parses):
    for process in [loading(folder) for _ in range(3)]:
        assert process.communicate() == (None, "") and process.returncode == 0
    nncli.load(DIGITS_ONNX, cache=folder)
    assert not parses and len(os.listdir(folder)) == 1


SMALL_DISK = "import resource as r, signal as s; r.setrlimit(r.RLIMIT_FSIZE, (9000, 9000))"
QUIET = "import sys; sys.dont_write_bytecode = True"


def test_a_full_disk_is_a_warning_and_leaves_nothing(folder):
    process = loading(folder, f"{QUIET}; {SMALL_DISK}")
    assert "is not cached in" in process.communicate()[1] and process.returncode == 0
    assert not os.listdir(folder)


def test_what_a_killed_process_leaves_is_not_used_and_is_removed_later(folder, parses):
    process = loading(folder, f"{QUIET}; {SMALL_DISK}; s.signal(s.SIGXFSZ, s.SIG_DFL)")
    process.communicate()
    assert process.returncode == -signal.SIGXFSZ
    (left,) = folder.iterdir()
    os.utime(left, (0, time.time() - 3600))
    nncli.load(DIGITS_ONNX, cache=folder)
    assert len(parses) == 1 and not left.exists()


def test_a_folder_that_cannot_be_written_is_a_warning(folder):
    folder.write_text("a file")
    result = command("run", DIGITS_TFLITE, "-i", SEVEN, "--cache", folder)
    assert "Warning: 'digits_int8.tflite' is not cached in" in result.stderr and result.stdout
    assert folder.read_text() == "a file"


def test_the_entries_that_were_used_longest_ago_make_room(tmp_path, folder):
    a, b, c = (shutil.copy(DIGITS_ONNX, tmp_path / f"{name}.onnx") for name in "abc")
    for age, model in enumerate((b, a)):
        known = set(folder.glob("*"))
        nncli.load(model, cache=folder)
        (path,) = set(folder.iterdir()) - known
        os.utime(path, (0, 9 - age))
    limits = {"cache_bytes": path.stat().st_size * 5 // 2}
    for model in (a, c):
        nncli.load(model, cache=folder, limits=limits)
    listed = nncli_json("cache", "list", "--cache", folder)
    assert {one["model"] for one in listed["entries"]} == {str(a), str(c)}
    with pytest.warns(UserWarning, match="the limit cache_bytes is 100"):
        nncli.load(b, cache=folder, limits={"cache_bytes": 100})
    assert nncli_json("cache", "--cache", folder) == listed


def test_it_is_off_until_an_option_or_the_environment_names_it(folder, parses, monkeypatch):
    assert "NNCLI_CACHE" in refusal("cache")
    monkeypatch.setenv("NNCLI_CACHE", str(folder))
    nncli.load(DIGITS_ONNX, cache="")
    assert "0 files" in command("cache").stdout and not folder.exists()
    profiles = [nncli_json("profile", DIGITS_ONNX, "--runs", 1) for _ in range(2)]
    command("run", DIGITS_ONNX)
    assert len(parses) == 2 and len({one["weight_bytes"] for one in profiles}) == 1
    assert "digits_float.onnx" in command("cache").stdout
    (folder / "notes.network").write_text("mine")
    assert "Removed 1 file" in command("cache", "clear").stderr
    assert os.listdir(folder) == ["notes.network"]
