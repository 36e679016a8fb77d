"""Each test with `ort` runs on nncli's interface, and on ONNX Runtime itself."""

import importlib
import json
import threading

import numpy as np
import onnx.parser
import onnxruntime as peer
import pytest
from numpy.testing import assert_array_equal

import nncli.onnxruntime as ours
from support.commands import DIGITS_TFLITE
from support.onnx_models import normal

HEADER = '<ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 3], {}> scaled '
SCALE = """(float[N, 3] x, float[3] w) => (float[N, 3] y, float[N, 3] z) <float[3] w = {1, 2, 3}>
    { y = Mul(x, w)  z = Neg(x) }"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y = X * [1, 2, 3]


@pytest.fixture(params=["nncli.onnxruntime", "onnxruntime"])
def ort(request):
    module = importlib.import_module(request.param)
    module.set_default_logger_severity(4)
    return module


@pytest.fixture
def errors(ort):
    return importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")


def model(graph=SCALE, fields='domain: ""'):
    return onnx.parser.parse_model(HEADER.format(fields) + graph).SerializeToString()


def described(arguments):
    return [(one.name, one.type, one.shape) for one in arguments]


def test_a_model_comes_as_bytes_or_by_either_kind_of_path(ort, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(model())
    for source in (model(), path, str(path)):
        assert_array_equal(ort.InferenceSession(source).run(None, {"x": X}), [Y, -X])


def test_outputs_come_in_the_order_asked(ort):
    session = ort.InferenceSession(model(), providers=["CPUExecutionProvider"])
    assert_array_equal(session.run(["z", "y", "z"], {"x": X}), [-X, Y, -X])
    assert_array_equal(session.run(output_names=[], input_feed={"x": X}), [Y, -X])


def test_types_and_free_sizes(ort):
    session = ort.InferenceSession(
        model("""(double[N, 3] x, int64 k, float16[?, 2] u, string[M] s, optional(bool[2]) o,
                  seq(uint8[2]) q) => (double[N, Z] y, int64 j, float16[] v, seq(uint8[2]) r)
              { y = Neg(x)  j = Neg(k)  v = Identity(u)  r = Identity(q) }""")
    )
    assert described(session.get_inputs()) == [
        ("x", "tensor(double)", ["N", 3]),
        ("k", "tensor(int64)", []),
        ("u", "tensor(float16)", [None, 2]),
        ("s", "tensor(string)", ["M"]),
        ("o", "optional(tensor(bool))", [2]),
        ("q", "seq(tensor(uint8))", []),
    ]
    assert described(session.get_outputs()) == [
        ("y", "tensor(double)", ["N", 3]),
        ("j", "tensor(int64)", []),
        ("v", "tensor(float16)", [None, 2]),
        ("r", "seq(tensor(uint8))", []),
    ]
    feeds = {"x": [[1, 2, 3]], "k": np.array([4, 5]), "u": np.ones((1, 2), np.float16)}
    y, j, _, r = session.run(None, feeds | {"s": np.array(["a"]), "q": [np.ones(2, np.uint8)]})
    assert (y.dtype, y.tolist(), j.tolist()) == (np.float64, [[-1, -2, -3]], [-4, -5])
    assert [item.tolist() for item in r] == [[1, 1]]


def test_an_initializer_can_be_fed(ort):
    session = ort.InferenceSession(model())
    assert described(session.get_inputs()) == [("x", "tensor(float)", ["N", 3])]
    assert described(session.get_overridable_initializers()) == [("w", "tensor(float)", [3])]
    assert_array_equal(session.run(["y"], {"x": X, "w": X[0]})[0], X * X[0])


def test_metadata(ort):
    fields = 'producer_name: "p", domain: "d", doc_string: "about", model_version: 7'
    meta = ort.InferenceSession(
        model(SCALE, fields + ', metadata_props: ["a": "b"]')
    ).get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description) == ("p", "d", "about")
    assert (meta.graph_name, meta.graph_description, meta.version) == ("scaled", "", 7)
    assert meta.custom_metadata_map == {"a": "b"}


def test_maps_go_in_and_come_out(ort):
    built = onnx.ModelProto.FromString(
        model("""(map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(row) }""")
    )
    session = ort.InferenceSession(built.SerializeToString())
    assert session.get_inputs()[0].type == "map(string,tensor(float))"
    assert described(session.get_outputs()) == [("y", "seq(map(int64,tensor(float)))", [])]
    assert session.run(None, {"x": {"b": 2.5}}) == [[{7: 0.0, 9: 2.5}]]


@pytest.mark.parametrize(
    ("names", "feeds", "text"),
    [
        (None, {"x": X.astype(float)}, r"Actual: \(tensor\(double\)\) , expected: \(tensor\(float"),
        (
            None,
            {"x": X.T.copy()},
            "invalid dimensions for input: x .*\n index: 1 Got: 2 Expected: 3",
        ),
        (None, {"x": X[0]}, "Invalid rank for input: x Got: 1 Expected: 2"),
        (None, {"x": X, "other": X}, "Invalid input name: other"),
        (["other"], {"x": X}, "Invalid output name:other"),
    ],
)
def test_a_wrong_call_is_an_invalid_argument(ort, errors, names, feeds, text):
    session = ort.InferenceSession(model())
    session.run(None, {"x": X})
    with pytest.raises(errors.InvalidArgument, match=f"2 : INVALID_ARGUMENT : .*{text}"):
        session.run(names, feeds)


def test_other_errors(ort, errors, tmp_path):
    session, stop = ort.InferenceSession(model()), ort.RunOptions()
    with pytest.raises(ValueError, match=r"Required inputs \(\['x'\]\) are missing"):
        session.run(None, {})
    stop.terminate = True
    with pytest.raises(errors.Fail, match="terminate flag"):
        session.run(None, {"x": X}, stop)
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "missing.onnx")
    for contents in (b"not a model", DIGITS_TFLITE.read_bytes()):
        with pytest.raises(errors.InvalidProtobuf):
            ort.InferenceSession(contents)
    with pytest.raises(TypeError, match="Unable to load from type"):
        ort.InferenceSession(3)


def test_a_missing_provider_falls_back_with_a_warning(ort):
    assert "CPUExecutionProvider" in ort.get_available_providers()
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not in available"):
        session = ort.InferenceSession(model(), providers=[("CUDAExecutionProvider", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert (ort.get_device(), ort.get_version_string()) == ("CPU", ort.__version__)


def test_tuning_options_are_accepted_and_an_override_fixes_a_size(ort, errors):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode, options.enable_cpu_mem_arena = ort.ExecutionMode.ORT_PARALLEL, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("N", 2)
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(model(), sess_options=options)
    assert session.get_session_options().intra_op_num_threads == 1
    assert session.get_inputs()[0].shape == [2, 3]
    assert_array_equal(session.run(["y"], {"x": X})[0], Y)
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": X[:1]})


def test_values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.is_tensor(), value.has_value()) == ("cpu", True, True)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (array.ctypes.data, 24)
    value.update_inplace(2 * X)
    session = ort.InferenceSession(model())
    assert_array_equal(session.run_with_ort_values(["y"], {"x": value})[0].numpy(), 2 * Y)
    assert_array_equal(session.run(["z"], {"x": value})[0], -array)
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(array, "cuda")


def test_bound_memory_is_read_and_written_in_place(ort):
    session, x, y = ort.InferenceSession(model()), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_array_equal(y, x * [1, 2, 3])
        assert_array_equal(binding.copy_outputs_to_cpu(), [-x, y])
    binding.clear_binding_outputs()
    target = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", target)
    session.run_with_iobinding(binding)
    assert_array_equal([target.numpy(), binding.get_outputs()[0].numpy()], [Y, Y])
    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(RuntimeError, match="Error in execution"):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match="Failed to find NodeArg"):
        binding.bind_cpu_input("other", X)


def test_an_asynchronous_run_calls_back(ort):
    options, done, seen = ort.SessionOptions(), threading.Event(), []
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(model(), options)

    def callback(outputs, data, error):
        seen.extend([outputs[0].tolist(), data, error])
        done.set()

    session.run_async(["y"], {"x": X}, callback, "data")
    assert done.wait(60)
    assert seen == [Y.tolist(), "data", ""]


@pytest.mark.parametrize(
    "use",
    [
        lambda options: options.add_session_config_entry("session.gqa_value_layout", "BNHS"),
        lambda options: ours.LoraAdapter(),
        lambda options: ours.SparseTensor.sparse_coo_from_numpy(),
        lambda options: options.register_custom_ops_library("operators.so"),
        lambda options: options.add_session_config_entry(
            "optimization.enable_gelu_approximation", "1"
        ),
    ],
)
def test_nncli_refuses_an_option_that_would_change_results(use):
    with pytest.raises(ours.NotImplemented, match="nncli does not support"):
        use(ours.SessionOptions())


def test_every_public_name_exists_and_enums_have_their_values():
    for name, theirs in vars(peer).items():
        if not name.startswith("_") and callable(theirs):
            assert name in ours.__all__
            members = getattr(getattr(ours, name), "__members__", {})
            assert not members or members == {k: v.value for k, v in theirs.__members__.items()}


def test_devices_and_allocators(ort):
    (device,) = [one for one in ort.get_ep_devices() if one.ep_name == "CPUExecutionProvider"]
    assert device.device.type == ort.OrtHardwareDeviceType.CPU
    arena = ort.OrtArenaCfg({"max_mem": 1 << 20})
    assert (arena.max_mem, ort.OrtArenaCfg(0, 1, 64, -1).initial_chunk_size_bytes) == (1 << 20, 64)
    options = ort.SessionOptions()
    options.add_provider_for_devices([device], {})
    session = ort.InferenceSession(model(), options)
    assert [one.name for one in session.get_output_memory_infos()] == ["Cpu", "Cpu"]
    assert ort.OrtDevice.make("cpu", 0).device_type() == 0


@pytest.fixture
def external(tmp_path):
    """This is the path of a model whose weights are in weights.bin."""
    built = onnx.ModelProto.FromString(
        model("(float[N, 3] x) => (float[N, 3] y) { y = Mul(x, w) }")
    )
    built.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    (path := tmp_path / "source" / "model.onnx").parent.mkdir()
    onnx.save(built, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_weights_may_come_through_the_options(ort, errors, external):
    weights = np.float32([7, 8, 9])
    value, folder = ort.OrtValue.ortvalue_from_numpy(weights), str(external.parent)

    def result(source, method, *arguments):
        getattr(options := ort.SessionOptions(), method)(*arguments)
        return ort.InferenceSession(source, options).run(None, {"x": X})[0]

    key, contents = "session.model_external_initializers_file_folder_path", external.read_bytes()
    assert_array_equal(result(contents, "add_session_config_entry", key, folder), Y)
    assert_array_equal(result(external, "add_initializer", "unused", value), Y)
    assert_array_equal(result(external, "add_initializer", "w", value), X * weights)
    assert_array_equal(result(contents, "add_external_initializers", ["w"], [value]), X * weights)
    in_memory = "add_external_initializers_from_files_in_memory", ["./weights.bin"], [weights], [12]
    assert_array_equal(result(contents, *in_memory), X * weights)
    for name, given in (("unused", value), ("w", ort.OrtValue.ortvalue_from_numpy(X))):
        with pytest.raises(errors.Fail):
            result(contents, "add_external_initializers", [name], [given])


@pytest.mark.parametrize("data_file", ["", "saved.data"])
def test_the_saved_model_has_the_sessions_weights_wherever_it_lies(external, tmp_path, data_file):
    options, saved = ours.SessionOptions(), tmp_path / "saved.onnx"
    options.optimized_model_filepath, prefix = str(saved), "session.optimized_model_external_"
    options.add_session_config_entry(prefix + "initializers_file_name", data_file)
    options.add_session_config_entry(prefix + "initializers_min_size_in_bytes", "4")
    for name, expected in (("unused", Y), ("w", X * X[1])):
        options.add_initializer(name, ours.OrtValue.ortvalue_from_numpy(X[1]))
        ours.InferenceSession(external, options)
        assert_array_equal(peer.InferenceSession(saved).run(None, {"x": X}), [expected])
    assert (tmp_path / "saved.data").exists() == bool(data_file)
    options.optimized_model_filepath = str(tmp_path / "saved.ort")
    with pytest.raises(ours.NotImplemented, match=r"writing the \.ort format"):
        ours.InferenceSession(external, options)


def test_a_profile_is_a_trace_of_the_runs(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = ort.InferenceSession(model("(float[2, 3] x) => (y) { [flip] y = Neg(x) }"), options)
    for _ in range(2):
        assert_array_equal(session.run(None, {"x": X}), [-X])
    with open(session.end_profiling()) as file:
        events = json.load(file)
    assert [event["name"] for event in events].count("model_run") == 2
    nodes = [(e["name"], e["args"]) for e in events if e["cat"] == "Node"]
    assert [(name, args["op_name"]) for name, args in nodes] == [("flip_kernel_time", "Neg")] * 2
    assert nodes[0][1]["output_type_shape"] == [{"float": [2, 3]}]
    assert session.get_profiling_start_time_ns() > 0
    assert session.end_profiling() == ort.InferenceSession(model()).end_profiling() == ""


def test_a_seed_repeats_the_runs_of_later_sessions(ort, monkeypatch):
    monkeypatch.setattr("nncli.onnxruntime._environment.seed", None)
    noisy = model("(float[2, 3] x) => (a, b) { a = RandomNormalLike(x)  b = RandomNormalLike(x) }")

    def draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(noisy)
        return np.array([session.run(None, {"x": X}) for _ in range(2)])

    assert_array_equal(draws(3), draws(3))
    assert len(np.unique([draws(3), draws(-4)])) == 2 * 4 * X.size


def test_without_optimization_no_rounding_moves(ort):
    graph = """(float[256] x) => (y) <float a = {3.3}, float b = {0.7}>
        { t = Mul(x, a)  y = Div(t, b) }"""
    options, x = ort.SessionOptions(), normal(256)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    (y,) = ort.InferenceSession(model(graph), options).run(None, {"x": x})
    assert_array_equal(y, x * np.float32(3.3) / np.float32(0.7))


def test_the_backend_interface(ort):
    backend = importlib.import_module(f"{ort.__name__}.backend")
    assert (backend.supports_device("CPU"), backend.supports_device("CUDA")) == (True, False)
    prepared = backend.prepare(onnx.ModelProto.FromString(model()), intra_op_num_threads=1)
    assert_array_equal(prepared.run([X]), [Y, -X])
    assert_array_equal(backend.run(model(), X, "CPU"), [Y, -X])
    with pytest.raises(RuntimeError, match="not permitted"):
        backend.prepare(model(), optimized_model_filepath="elsewhere.onnx")


def test_a_model_may_bring_its_options(ort, monkeypatch):
    config = {"session_options": {"inter_op_num_threads": 5, "graph_optimization_level": 0}}
    source = onnx.load_from_string(model())
    onnx.helper.set_model_props(source, {"ort_config": json.dumps(config)})
    for setting, expected in [("0", (0, 99)), ("1", (5, 0))]:
        monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", setting)
        options = ort.InferenceSession(source.SerializeToString()).get_session_options()
        assert (options.inter_op_num_threads, int(options.graph_optimization_level)) == expected


def test_values_come_from_capsules_and_in_vectors(ort, errors):
    session, value = ort.InferenceSession(model()), ort.OrtValue.from_dlpack(X.__dlpack__())
    assert value.data_ptr() == X.ctypes.data
    feeds, fetches = errors.OrtValueVector(), errors.OrtValueVector()
    feeds.push_back(value._get_c_value())
    device = ort.OrtDevice.make("cpu", 0)
    devices = [getattr(device, "_ort_device", device)]
    session.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["y"], fetches, devices)
    assert_array_equal(fetches[0].numpy(), Y)


def test_providers_are_checked_and_reported(ort, errors):
    options = ort.SessionOptions()
    with pytest.raises(errors.Fail, match="record_ep_graph_assignment_info"):
        ort.InferenceSession(model(), options).get_provider_graph_assignment_info()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = ort.InferenceSession(model(), options)
    parts = session.get_provider_graph_assignment_info()
    assert {node.op_type for part in parts for node in part.get_nodes()} == {"Mul", "Neg"}
    assert session._providers == [parts[0].ep_name]
    assert ort.OrtDevice.make("cuda", 1).device_vendor_id() == ort.OrtDeviceVendorId.NVIDIA
    for wrong in ([3], [("CPUExecutionProvider", 3)]):
        with pytest.raises(ValueError, match="provider"):
            session.set_providers(wrong)
    with pytest.warns(UserWarning, match="Typo"), pytest.raises(RuntimeError, match="Unknown"):
        session.set_providers(["Typo"])


def test_raw_bytes_are_taken_as_strings(ort):
    session = ort.InferenceSession(model("(string[2] x) => (string[2] y) { y = Identity(x) }"))
    assert list(session.run(None, {"x": np.array([b"ab", b"cd"], np.void)})[0]) == ["ab", "cd"]
