"""Use a TorchSharp module from Python, through pythonnet. Both languages share one libtorch, so no tensor is copied.

port = ovbridge.dotnet.load("bin/Models.dll", "Models.Classifier", 10)
port.load_state_dict(twin.state_dict())
print(ovbridge.dotnet.compare(port, twin, (example,)))
"""

from ovbridge.dotnet._bridge import CompiledModule, compile, export
from ovbridge.dotnet._compare import Comparison, Layer, compare
from ovbridge.dotnet._module import Module, load

__all__ = ["Comparison", "CompiledModule", "Layer", "Module", "compare", "compile", "export", "load"]
