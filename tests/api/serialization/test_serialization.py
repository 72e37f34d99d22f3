import argparse
import collections
import dataclasses
import io
import json
import math
import pathlib
import pickle
import sys
import types
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import tapegrad as tg
from checkpoint_helpers import joined, split
from helpers import leaf
from tapegrad import nn
from tapegrad._serialization import native
from tapegrad._serialization.header_json import LONGEST_INLINE, check_json
from torch_files import torch_file, torch_tensor


def saved(value):
    file = io.BytesIO()
    tg.save(value, file)
    return file.getvalue()


def loaded(data, *arguments, **options):
    return tg.load(io.BytesIO(data), *arguments, **options)


PLAIN = [
    [None, True, 1, 1.0, -0.0, 0.1, math.nan, -math.inf, 2**64 - 1, -(10**30), 1 - 2j],
    ["", "é\ud800", b"", b"\x00\xff", bytearray(b"a"), ["int", "0x1"]],
    {1: "a", "1": "b", None: (), (1, ("x",)): {2}, 2.5: frozenset({3}), False: [[]], b"k": {}},
    [collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.defaultdict(list, a=[1])],
    [tg.Size([2, 3]), tg.bfloat16, tg.bool, tg.device("cpu")],
    [np.float64(0.1), np.float32(2), np.bool_(True), np.uint16(7), np.str_("a"), np.datetime64("2020-01-02")],
    [np.arange(6, dtype=np.uint32).reshape(2, 3).T, np.array(["ab", "c"]), np.array(1.5, ">f4"), np.zeros((0, 2))],
    3,
]


@pytest.mark.parametrize("value", PLAIN, ids=lambda value: ascii(value)[:30])
def test_plain_values_come_back_with_their_types(value):
    assert repr(loaded(saved(value))) == repr(value)


@pytest.mark.parametrize("dtype", [tg.float32, tg.bfloat16, tg.float16, tg.int64, tg.int32, tg.uint8, tg.bool], ids=str)
def test_tensors_keep_their_values_dtype_and_device(dtype, device, tmp_path):
    base = tg.arange(12, device=device).view(3, 4).to(dtype)
    tensors = [base.T, base[1:, ::2], base[1], base[2], base[0, 1], base[:0], base[0].expand(2, 4)]
    tg.save(tensors, tmp_path / "file")
    for made, tensor in zip(tg.load(str(tmp_path / "file"), weights_only=True), tensors, strict=True):
        assert (made.tolist(), made.shape) == (tensor.tolist(), tensor.shape)
        assert (made.dtype, made.device) == (dtype, tensor.device)


def test_parameters_and_requires_grad_are_kept():
    tensors = [nn.Parameter(tg.ones(1)), nn.Parameter(tg.ones(1), False), leaf([1]) * 2, tg.ones(1)]
    found = [(type(tensor), tensor.requires_grad, tensor.is_leaf) for tensor in loaded(saved(tensors))]
    assert found == [(type(tensor), tensor.requires_grad, True) for tensor in tensors]


@pytest.mark.parametrize("target", [None, "cpu"])
def test_a_tied_tensor_is_stored_once_and_comes_back_tied(target, device):
    weight = tg.zeros(50, 100, device=device)
    data = saved([weight, weight, weight.detach(), weight.T, weight.clone()])
    assert 2 < len(data) / (4 * weight.numel()) < 2.1
    first, same, detached, transposed, separate = loaded(data, target)
    first[0, 1] = 1
    assert same is first
    assert (detached[0, 1].item(), transposed[1, 0].item(), separate[0, 1].item()) == (1, 1, 0)


def test_any_changed_byte_is_found_in_a_path_or_a_file_object(tmp_path):
    value, path = {"weight": tg.ones(3), "epoch": 7}, tmp_path / "file"
    tg.save(value, path)
    whole = path.read_bytes()
    assert saved(value) == whole == joined(*split(whole))
    for position in range(len(whole)):
        path.write_bytes(damaged := whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        for source in path, io.BytesIO(damaged):
            with pytest.raises((RuntimeError, pickle.UnpicklingError), match="checksum" if position > 8 else "cannot"):
                tg.load(source)


@pytest.mark.parametrize("item", [set(), "", [[[[]]]], {"": {"": ""}}], ids=repr)
def test_the_densest_structures_that_save_writes_are_not_refused(item):
    structure = json.dumps(native.Encoder({}).node(item, ()), separators=(",", ":")) + ","
    check_json(structure * (LONGEST_INLINE // len(structure)))


def test_a_tensor_keeps_its_attributes(tmp_path):
    weight, partner = tg.nn.Parameter(tg.ones(2)), tg.zeros(1)
    weight.no_decay, weight.tuning, partner.owner = True, {"scales": (0.5, 2), "partner": partner}, weight
    weight.callback = lambda: None
    with pytest.warns(UserWarning, match="'callback' is not plain data"):
        tg.save([weight, partner], tmp_path / "file")
    weight, partner = tg.load(tmp_path / "file")
    assert weight.no_decay is True and weight.tuning["scales"] == (0.5, 2)
    assert weight.tuning["partner"] is partner and partner.owner is weight


def test_names_that_collide_stay_apart():
    tensors = loaded(saved({"a.b": tg.tensor(1), "a": {"b": tg.tensor(2)}, "__metadata__": tg.tensor(3)}))
    assert [tensors["a.b"].item(), tensors["a"]["b"].item(), tensors["__metadata__"].item()] == [1, 2, 3]


def test_a_structure_too_long_for_the_header(monkeypatch):
    monkeypatch.setattr(native, "_LONGEST_INLINE_STRUCTURE", 100)
    data = saved(list(range(1000)))
    assert int.from_bytes(data[:8], "little") < 500
    assert loaded(data) == list(range(1000))


def test_map_location_in_every_form(gpu):
    data = saved([tg.ones(1), leaf([1], gpu)])
    forms = [
        (None, ["cpu", "gpu"]),
        ("cpu", ["cpu", "cpu"]),
        (tg.device(gpu), ["gpu", "gpu"]),
        ({"gpu": "cpu", "cpu": "gpu:0"}, ["gpu", "cpu"]),
        (lambda tensor, _: tensor, ["cpu", "cpu"]),
        (lambda tensor, saved_on: tensor.to(gpu) if saved_on == "cpu" else None, ["gpu", "gpu"]),
    ]
    for map_location, expected in forms:
        tensors = loaded(data, map_location)
        assert [tensor.device.type for tensor in tensors] == expected
        assert (tensors[1].is_leaf, tensors[1].requires_grad) == (True, True)


def test_state_dicts_are_ordinary_safetensors_files_both_ways():
    state = nn.Linear(2, 3).state_dict()
    arrays = safetensors.numpy.load(saved(state))
    expected = {name: tensor.tolist() for name, tensor in state.items()}
    assert {name: array.tolist() for name, array in arrays.items()} == expected
    assert {name: tensor.tolist() for name, tensor in loaded(safetensors.numpy.save(arrays)).items()} == expected


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    rate: float
    layer: type = nn.ReLU


def doubled(x):
    return 2 * x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.head.weight = self.embed.weight
        self.body = nn.Sequential(*[nn.Linear(4, 4)] * 2, nn.BatchNorm1d(4))
        self.activation, self.owners = nn.functional.relu, [self]

    def forward(self, x):
        return self.head(self.activation(self.body(self.embed(x))))


def test_a_whole_model_comes_back_with_its_ties(device):
    model, x = Model().to(device).eval(), tg.tensor([1, 4], device=device)
    made = loaded(saved(model), weights_only=False)
    assert (repr(made), made.training, made(x).tolist()) == (repr(model), False, model(x).tolist())
    assert made.head.weight is made.embed.weight
    assert made.body[0] is made.body[1]
    assert made.owners[0] is made
    made(x).sum().backward()
    assert all(parameter.grad is not None for parameter in made.parameters())


def test_layers_with_inner_parts_come_back():
    layers = [nn.Transformer(4, 1, 1, 1, 4, activation="gelu"), nn.LSTM(2, 3), nn.Conv2d(1, 1, 1), nn.MaxPool2d(2)]
    layers += [nn.CrossEntropyLoss(), nn.ParameterDict({"a": tg.ones(1)}), nn.ModuleDict({"a": nn.GELU()})]
    assert repr(loaded(saved(layers), weights_only=False)) == repr(layers)


def test_records_come_back_with_their_types():
    records = [argparse.Namespace(out=pathlib.Path("a/b")), types.SimpleNamespace(a=[1]), Settings(0.1)]
    records += [{Point(1, 2): Point(tg.ones(1), tg.tanh)}, nn.utils.rnn.pack_sequence([tg.ones(2)])]
    assert repr(loaded(saved(records), weights_only=False)) == repr(records)


def test_by_default_only_what_is_allowed_is_resolved():
    data = saved(Model())
    needed = [Model, nn.Embedding, nn.Linear, nn.Sequential, nn.BatchNorm1d, nn.functional.relu]
    for missing in needed:
        with (
            tg.serialization.safe_globals(set(needed) - {missing}),
            pytest.raises(pickle.UnpicklingError, match=rf"\.{missing.__name__},.*safe_globals.*weights_only=False"),
        ):
            loaded(data)
    with tg.serialization.safe_globals(needed):
        assert type(loaded(data, weights_only=True)) is Model


def test_the_list_of_what_is_allowed():
    tg.serialization.add_safe_globals([Point])
    with tg.serialization.safe_globals([Point, Model]):
        assert tg.serialization.get_safe_globals() == [Point, Model]
    assert tg.serialization.get_safe_globals() == [Point]
    tg.serialization.clear_safe_globals()
    assert tg.serialization.get_safe_globals() == []
    with pytest.raises(TypeError, match="a class, a function"):
        tg.serialization.add_safe_globals(["Point"])


@pytest.mark.parametrize("value", [doubled, len, pathlib.Path, tg.save])
def test_other_functions_and_classes_must_always_be_allowed(value):
    with pytest.raises(pickle.UnpicklingError, match=rf"{value.__name__}, which has not been allowed"):
        loaded(saved(value), weights_only=False)
    with tg.serialization.safe_globals([value]):
        assert loaded(saved(value)) is value


def doubling_hook(module, inputs, output):
    return 2 * output


def test_a_hook_is_kept():
    layer = nn.Identity()
    layer.register_forward_hook(doubling_hook)
    with tg.serialization.safe_globals([nn.Identity, doubling_hook]):
        assert loaded(saved(layer))(tg.ones(1)).item() == 2


def test_a_class_can_stand_in_under_the_saved_name_if_its_fields_agree():
    name = f"{__name__}.Point"
    with tg.serialization.safe_globals([(collections.namedtuple("Moved", "x y"), name)]):
        assert repr(loaded(saved(Point(1, 2)))) == "Moved(x=1, y=2)"
    swapped = tg.serialization.safe_globals([(collections.namedtuple("Swapped", "y x"), name)])
    with swapped, pytest.raises(RuntimeError, match="has the fields"):
        loaded(saved(Point(1, 2)))


def instance(module, name):
    return ["object", [module, name], None, [], ["dict", [["a", 1]]]]


def test_no_method_of_a_stored_class_is_called(monkeypatch):
    calls = []
    names = ["new", "init", "setstate", "reduce_ex", "setattr", "getattribute", "hash", "eq", "index"]
    methods = {f"__{name}__": lambda *_, name=name: calls.append(name) for name in names}
    monkeypatch.setitem(globals(), "Watched", type("Watched", (nn.Module,), methods))
    node = instance(__name__, "Watched")
    made = loaded(with_metadata(1, node), weights_only=False)
    assert object.__getattribute__(made, "a") == 1
    for structure in ["set", [node]], ["dict", [[["tuple", [node]], 1]]], ["Size", [node]]:
        with pytest.raises(RuntimeError, match=r"as a key|Size"):
            loaded(with_metadata(1, structure), weights_only=False)
    assert calls == []


def test_nothing_is_imported_and_no_other_class_is_built(monkeypatch, tmp_path):
    (tmp_path / "unimported.py").write_text("from tapegrad.nn import Identity")
    monkeypatch.syspath_prepend(tmp_path)
    lazy, asked = types.ModuleType("lazy"), []
    lazy.__getattr__ = asked.append
    lazy.Finalized = type("Finalized", (nn.Module,), {"__del__": lambda self: asked.append("del")})
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    for name in ("unimported", "Identity"), ("lazy", "Layer"), ("lazy", "Finalized"), ("zipfile", "ZipFile"):
        with pytest.raises(pickle.UnpicklingError, match=".".join(name)):
            loaded(with_metadata(1, instance(*name)), weights_only=False)
    assert ("unimported" in sys.modules, asked) == (False, [])
    with tg.serialization.safe_globals([zipfile.ZipFile]), pytest.raises(pickle.UnpicklingError, match="rebuilt"):
        loaded(with_metadata(1, instance("zipfile", "ZipFile")))


def looped():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"runs": [0, tg.optim.SGD([leaf([1])])]}, r"obj\['runs'\]\[1\] is of the type SGD.*state_dict"),
        (lambda: {Settings(1): 2}, "__hash__"),
        (lambda: dataclasses.make_dataclass("Output", [], bases=(dict,))(), "of the type Output"),
        (lambda: {"f": lambda: 0}, r"obj\['f'\].*top level"),
        (lambda: np.array([None]), "array of object"),
        (looped, "inside itself"),
    ],
)
def test_what_cannot_be_saved_is_named_before_the_file_is_touched(make, message, tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(TypeError, match=message):
        tg.save(make(), tmp_path / "file")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def with_metadata(version, structure):
    metadata = {"tapegrad.save.version": str(version), "tapegrad.save.structure": json.dumps(structure)}
    return safetensors.numpy.save({"x": np.ones(2)}, metadata)


def test_views_in_a_pytorch_file_share_their_storage():
    whole, column = loaded(torch_file(torch_tensor() + torch_tensor(1, (2,), (2,)) + b"\x86"))
    column.neg_()
    assert whole.tolist() == [[0, -1], [2, -3]]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_values_in_a_pytorch_file(protocol):
    value = [*PLAIN[:3], PLAIN[3][:2], PLAIN[5][:-1], PLAIN[6][:2]]
    assert repr(loaded(torch_file(pickle.dumps(value, protocol)[2:-1]))) == repr(value)


def test_a_file_from_cuda_needs_a_map_location():
    data = torch_file(torch_tensor(device="cuda:1"))
    with pytest.raises(RuntimeError, match=r"saved on cuda:1.*map_location='cpu'"):
        loaded(data)
    assert loaded(data, "cpu").tolist() == loaded(data, {"cuda:1": "cpu"}).tolist() == [[0, 1], [2, 3]]


BAD_FILES = {
    "empty": (b"", EOFError, "empty"),
    "text": (b"<html>Not found</html>", pickle.UnpicklingError, "neither"),
    "pickle": (pickle.dumps([1]), pickle.UnpicklingError, "neither"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", pickle.UnpicklingError, "git lfs pull"),
    "cut": (with_metadata(1, None)[:-1], RuntimeError, "not a whole safetensors file"),
    "newer": (with_metadata(2, None), RuntimeError, "newer tapegrad"),
    "lost tensor": (with_metadata(1, ["tensor", "y", [0], "cpu", False]), RuntimeError, "lacks 'y'"),
    "unknown kind": (with_metadata(1, ["module"]), RuntimeError, "unknown kind"),
    "object array": (with_metadata(1, ["numpy_array", "O", [2], "x"]), RuntimeError, "not a plain value"),
    "cut zip": (torch_file(torch_tensor())[:-1], RuntimeError, "cut short"),
    "other zip": (torch_file(b"N", pickle_name="x.npy"), RuntimeError, "no data.pkl"),
    "compressed": (torch_file(b"N", zipfile.ZIP_DEFLATED), RuntimeError, "compressed"),
    "offset": (torch_file(torch_tensor(offset=1)), RuntimeError, "beyond its storage"),
    "stride": (torch_file(torch_tensor(strides=(2**62, 2**62))), RuntimeError, "beyond its storage"),
    "negative": (torch_file(torch_tensor(strides=(-2, 1))), RuntimeError, "not a count"),
    "rank": (torch_file(torch_tensor(strides=(1,))), RuntimeError, "with strides"),
    "count": (torch_file(torch_tensor(count=2**50)), RuntimeError, "has 16 bytes"),
    "length": (torch_file(b"\x8e" + (2**50).to_bytes(8, "little")), RuntimeError, "remain"),
    "deep key": (torch_file(b"}N" + b"\x85" * 5000 + b"Ns"), RuntimeError, "key of more"),
    "class": (torch_file(b"ccollections\nOrderedDict\n"), pickle.UnpicklingError, "collections.OrderedDict"),
    "attributes": (torch_file(b"ctorch\nSize\n}b"), pickle.UnpicklingError, "with attributes"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(name, tmp_path):
    data, error, cause = BAD_FILES[name]
    (tmp_path / "bad.pt").write_bytes(data)
    with pytest.raises(error, match=rf"bad\.pt: .*{cause}"):
        tg.load(tmp_path / "bad.pt")


def without_checksums(data):
    header, tensors = split(data)
    del header["__metadata__"]["tapegrad.crc32"]
    return joined(header, tensors)


@pytest.mark.parametrize("kind", ["ours", "zip", "pickle"])
def test_any_damaged_byte_gives_a_value_or_a_clear_error(kind, rng):
    whole, wrap = {
        "ours": (without_checksums(saved({"a": [leaf([1, 2]), np.ones(1), b"x", tg.float32]})), bytes),
        "zip": (torch_file(torch_tensor()), bytes),
        "pickle": (torch_tensor() + pickle.dumps([np.ones(1), {1}], 2)[2:-1] + b"\x86", torch_file),
    }[kind]
    refused = 0
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= int(rng.integers(1, 256))
        try:
            loaded(wrap(bytes(damaged)))
        except (RuntimeError, pickle.UnpicklingError) as error:
            refused += 1
            assert str(error).startswith("cannot load the file object: ")
    assert refused > len(whole) / 2
