"""Calibration under `torch.compile`.

The data is for the model, not for one of Dynamo's graphs. So the model itself is calibrated, once, and each of its
graphs finds the results for its own layers by their weights.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakValueDictionary

from ovbridge._calibration import HOST_OPTIONS, Calibrator, core_options
from ovbridge._errors import InvalidArgumentError
from ovbridge._torch.backend_caller import outer_call
from ovbridge._torch.function import Calibrate
from ovbridge._torch.rehearsal import rehearse

_calibrators: WeakValueDictionary[object, Calibrator] = WeakValueDictionary()


def calibrate_graphs_with(options: Mapping[str, Any]) -> Calibrate | None:
    """What calibrates a graph, if the options have data. Graphs with the same options share their calibration."""
    if (new := Calibrator.of(options)) is None:
        return None
    text = core_options(options)
    calibrator = _calibrators.setdefault((text, *(id(options.get(name)) for name in HOST_OPTIONS)), new)

    def rehearse_model() -> AbstractContextManager[Any]:
        if (call := outer_call()) is None:
            raise InvalidArgumentError("Expected a call of what torch.compile returned, to run `calibration` through.")
        target, args, kwargs = call
        return rehearse(target, text, args, kwargs)

    def calibrate(handle: Any, _args: Sequence[Any], _kwargs: Mapping[str, Any]) -> None:
        calibrator.prepare(handle, rehearse_model)

    return calibrate
