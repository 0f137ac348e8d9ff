"""Run, train and export TensorFlow and Keras models on OpenVINO.

fast = ovbridge.tensorflow.compile(model)
ovbridge.tensorflow.export(model, (example,), "model.xml")
ovbridge.tensorflow.enable()
"""

from ovbridge.tensorflow._compile import compile
from ovbridge.tensorflow._export import export
from ovbridge.tensorflow._keras import disable, enable, is_enabled

__all__ = ["compile", "disable", "enable", "export", "is_enabled"]
