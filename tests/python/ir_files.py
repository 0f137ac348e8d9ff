"""Writes small IR files by hand, as a tool other than ovbridge would."""

import xml.etree.ElementTree as ET

import numpy as np

ELEMENT_TYPES = {
    "bool": "boolean",
    "bfloat16": "bf16",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}


class Ir:
    """Each method adds a layer with one output, and returns its id."""

    def __init__(self):
        self.net = ET.Element("net", name="by hand", version="11")
        self.layers = ET.SubElement(self.net, "layers")
        self.edges = ET.SubElement(self.net, "edges")
        self.weights = b""

    def layer(self, kind, *inputs, opset=1, name=None, **attributes):
        number = str(len(self.layers))
        layer = ET.SubElement(self.layers, "layer", id=number, name=number, type=kind, version=f"opset{opset}")
        ET.SubElement(layer, "data", {key: str(value) for key, value in attributes.items()})
        ports = ET.SubElement(layer, "input")
        for port, source in enumerate(inputs):
            ET.SubElement(ports, "port", id=str(port))
            edge = {"from-layer": source, "from-port": "99", "to-layer": number, "to-port": str(port)}
            ET.SubElement(self.edges, "edge", edge)
        if kind != "Result":
            names = {"names": name} if name else {}
            ET.SubElement(ET.SubElement(layer, "output"), "port", names, id="99", precision="UNSPECIFIED")
        return number

    def input(self, name, shape, dtype="float32"):
        return self.layer("Parameter", name=name, shape=",".join(map(str, shape)), element_type=ELEMENT_TYPES[dtype])

    def constant(self, array):
        offset = len(self.weights)
        self.weights += array.tobytes()
        shape, element_type = ",".join(map(str, array.shape)), ELEMENT_TYPES[array.dtype.name]
        return self.layer("Const", shape=shape, element_type=element_type, offset=offset, size=array.nbytes)

    def save(self, folder, *outputs):
        for output in outputs:
            self.layer("Result", output)
        path = folder / "model.xml"
        ET.ElementTree(self.net).write(path)
        if self.weights:
            path.with_suffix(".bin").write_bytes(self.weights)
        return path


def doubling(folder, shape, dtype="float32"):
    """y = x + x"""
    ir = Ir()
    x = ir.input("x", shape, dtype)
    return ir.save(folder, ir.layer("Add", x, x, name="y"))


def linear(folder, weight, rows=1):
    """y = x @ weight"""
    ir = Ir()
    product = ir.layer("MatMul", ir.input("x", [rows, len(weight)]), ir.constant(np.float32(weight)), name="y")
    return ir.save(folder, product)


def sum_and_difference(folder, shape):
    ir = Ir()
    a, b = ir.input("a", shape), ir.input("b", shape)
    return ir.save(folder, ir.layer("Add", a, b, name="sum"), ir.layer("Subtract", a, b, name="difference"))
