"""Runs one entry through `ovbridge.compile`, and compares every call with eager."""

import faulthandler
import itertools
import re
import warnings

import torch
from torch.utils import _pytree as pytree

import ovbridge
from conformance import tables, values
from conformance.outcome import GRADIENTS, Outcome, Status

CALLS_TO_REPLAY = 4
SECONDS_FOR_A_SAMPLE = 300
# What the core says of a plan that differs from the traced call, and of one that OpenVINO cannot compile.
REJECTED = re.compile("failed its check against eager|list the op that it names")
# As a share of the largest finite value. The floor is for results that cancel, where eager itself is no closer.
TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float64: 1e-12}
DEFAULT_TOLERANCE = 1e-4
FLOOR = 0.05
NOISE = 1e-3


class Wrong(Exception):
    pass


class Rejected(Wrong):
    """The core found its plan to differ from eager, and did not use it."""


def names(dtype):
    return tables.differentiable_names() if dtype == GRADIENTS else tables.names(getattr(torch, dtype))


def check_entry(name, dtype, limit, extreme_limit):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    gradients = dtype == GRADIENTS
    samples, total = tables.samples(name, torch.float32 if gradients else getattr(torch, dtype), limit, gradients)
    outcome = Outcome(name, dtype, Status.SKIPPED, complete=len(samples) == total)
    declines, computes = [], False
    for position, sample in enumerate(samples):
        faulthandler.dump_traceback_later(SECONDS_FOR_A_SAMPLE, exit=True)
        trial = (GradientTrial if gradients else Trial)(name, sample)
        try:
            if isinstance(trial.traced, Exception):
                continue
            if decline := trial.check_ordinary_values():
                declines.append(f"{decline} (sample {sample.number}: {sample.text})")
            outcome.samples += 1
            outcome.ops |= trial.ops
            computes = computes or (bool(trial.ops) and trial.depends_on_values())
            if trial.ops and not gradients and position < extreme_limit:
                trial.check_extreme_values()
        except Wrong as wrong:
            if gradients and trial.is_beyond_eager(wrong):
                continue
            outcome.status, outcome.detail = Status.WRONG, f"sample {sample.number}: {sample.text}: {wrong}"
            return outcome
        finally:
            faulthandler.cancel_dump_traceback_later()
    if declines:
        outcome.status, outcome.detail = Status.DECLINED, f"{len(declines)}/{outcome.samples}: {declines[0]}"
    elif outcome.samples:
        outcome.status = Status.OPENVINO if computes else Status.TRIVIAL
    return outcome


def check_export(name, dtype, limit):
    from conformance import exports

    return exports.check_entry(name, dtype, limit)


class Trial:
    """One sample and its compiled form."""

    passes = 1  # How many replays a call counts as.

    def __init__(self, name, sample):
        self.name, self.sample, self.function = name, sample, sample.function
        self.ops = set()
        self.traced = self.run(self.function, sample.tensors)
        self.views = not isinstance(self.traced, Exception) and returns_a_view(*self.traced)
        if self.views:  # A view of an input is made without OpenVINO, unless something reads it.
            self.function = lambda *inputs: pytree.tree_map_only(torch.Tensor, torch.clone, sample.function(*inputs))
        self.compiled = ovbridge.compile(self.function, placement="openvino", threads=1)

    def check_ordinary_values(self):
        """Returns why some of it ran in PyTorch, if it did."""
        replayed = self.replays(self.sample.tensors, CALLS_TO_REPLAY)
        report = self.compiled.report()
        fell_back = report.fell_back
        self.ops = set(report.ran_on_openvino) - ({"aten::clone"} if self.views else set())
        for tensors in values.fresh(self.name, self.sample.tensors):
            if self.replays(tensors, 1):  # Otherwise the op read a value, which a check found changed.
                break
        if fell_back:
            return f"{fell_back[0].op}: {fell_back[0].cause}"
        return None if replayed else "no call was replayed"

    def check_extreme_values(self):
        for tensors in self.extremes():
            self.replays(tensors, CALLS_TO_REPLAY)

    def extremes(self):
        return values.extremes(self.name, self.sample.tensors, tables.is_binary(self.name))

    def depends_on_values(self):
        if tables.is_uninitialised(self.name):
            return False
        tensors = self.sample.tensors
        for source in (values.fresh(self.name, tensors), [values.zeros(tensors)], self.extremes()):
            for other in source:
                result = self.run(self.sample.function, other)
                if not isinstance(result, Exception) and difference(result[0], self.traced[0]):
                    return True
        return False

    def replays(self, tensors, calls):
        """Calls until a plan serves these values, and says whether one did. Every call must match eager."""
        expected = self.run(self.function, tensors)
        for _ in range(calls):
            before = self.compiled.report().replays
            found = difference(self.run(self.compiled, tensors), expected, not tables.is_uninitialised(self.name))
            report = self.compiled.report()
            rejected = [
                fallback.cause for fallback in report.fell_back if REJECTED.search(fallback.cause + fallback.remedy)
            ]
            if found or (rejected and not tables.is_uninitialised(self.name)):
                raise Wrong(found) if found else Rejected(rejected[0])
            if report.replays >= before + self.passes:
                return True
        return False

    def run(self, function, tensors):
        return run(lambda *inputs: self.call(function, inputs), tensors)

    def call(self, function, inputs):
        return function(*inputs)


class GradientTrial(Trial):
    """A sample whose every call is followed by a backward pass."""

    def __init__(self, name, sample):
        super().__init__(name, sample)
        if not isinstance(self.traced, Exception) and any(each is not None for each in self.traced[0]["gradients"]):
            self.passes = 2

    @torch.enable_grad()
    def call(self, function, inputs):
        sources = [tensor.requires_grad_() for tensor in itertools.compress(inputs, self.sample.differentiable)]
        result = function(*inputs)
        leaves = pytree.tree_leaves(self.sample.well_defined(result))
        outputs = [leaf.to_dense() for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(output.shape, generator=generator).to(output.dtype) for output in outputs]
        return {
            "result": result,
            "differentiable": pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.requires_grad, result),
            "gradients": torch.autograd.grad(outputs, sources, seeds, allow_unused=True) if outputs else [],
        }

    def depends_on_values(self):
        return self.passes == 2

    def is_beyond_eager(self, wrong):
        """Whether eager is no oracle here: its gradient is only rounding noise, or misses its own in float64."""
        found = [each for each in self.traced[0]["gradients"] if each is not None]
        if isinstance(wrong, Rejected) and found and not any(each.any() for each in found):
            return True  # The core's other seed has turned zero into noise.
        for tensors in (self.sample.tensors, *values.fresh(self.name, self.sample.tensors)):
            results = [
                self.run(self.function, [t.to(dtype) if t.is_floating_point() else t for t in tensors])
                for dtype in (torch.float32, torch.float64)
            ]
            if not any(isinstance(result, Exception) for result in results):
                pairs = zip(*(result[0]["gradients"] for result in results), strict=True)
                if any(
                    fine.norm() < NOISE * rough.norm() or difference(rough, fine.to(rough.dtype))
                    for rough, fine in pairs
                    if rough is not None
                ):
                    return True
        return False


def run(function, tensors):
    """The result and the inputs as the call left them, or the exception."""
    inputs = [values.copy(tensor) for tensor in tensors]
    torch.default_generator.manual_seed(0)
    try:
        return function(*inputs), inputs
    except Exception as error:
        return error


def returns_a_view(result, inputs):
    def storages(tree):
        tensors = [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
        return {tensor.untyped_storage()._cdata for tensor in tensors if tensor.layout == torch.strided}

    return bool(storages(result) & storages(inputs))


def difference(actual, expected, compare_values=True):
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        return None if type(actual) is type(expected) else f"gave {actual!r:.400} where eager gave {expected!r:.200}"
    actual_leaves, actual_structure = pytree.tree_flatten(actual)
    expected_leaves, expected_structure = pytree.tree_flatten(expected)
    if actual_structure != expected_structure:
        return f"gave {actual_structure} where eager gave {expected_structure}"
    for ours, theirs in zip(actual_leaves, expected_leaves, strict=True):
        if not compare_values and isinstance(theirs, torch.Tensor):
            ours, theirs = torch.zeros_like(ours), torch.zeros_like(theirs)
        try:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance(theirs), equal_nan=True)
        except AssertionError as error:
            shown = f" Gave {ours} for {theirs}" if isinstance(theirs, torch.Tensor) and theirs.numel() <= 20 else ""
            return " ".join(f"{error}{shown}".split())
    return None


def tolerance(expected):
    if not isinstance(expected, torch.Tensor) or not (expected.is_floating_point() or expected.is_complex()):
        return 0
    sizes = expected.to_dense().to(torch.complex128).abs().nan_to_num(0, 0, 0)
    largest = sizes.max().item() if sizes.numel() else 0
    return TOLERANCE.get(expected.dtype, DEFAULT_TOLERANCE) * max(largest, FLOOR)
