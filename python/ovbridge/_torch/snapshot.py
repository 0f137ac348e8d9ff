"""The state that a call can reach without its arguments: modules, closures, globals and class attributes."""

import contextlib
import contextvars
import dis
import functools
import gc
import itertools
import logging
import operator
import os
import sys
import types
import weakref
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.autograd.profiler import record_function
from torch.nn import Module
from torch.nn.modules.module import _global_backward_hooks, _global_backward_pre_hooks

from ovbridge._torch import guard, stores
from ovbridge._torch.calls import Call
from ovbridge._torch.nodes import REGISTRIES, AnswerNode, CacheNode, Change, Node, Place, TensorNode
from ovbridge._torch.origins import is_library_class, is_library_file, is_library_name, is_users_hook, package_of
from ovbridge._torch.scripts import Script
from ovbridge._torch.stores import MISSING, Contents, Nature, Slot, Store, layout_of
from ovbridge._torch.tensors import oddity, placement, storage_id

# What one attribute may cost on each call, in machine words. An object that has to be asked costs about 100.
MAX_COST = 30_000
MAX_OBJECTS = 1_000_000

_HOOKS = frozenset({"_forward_hooks", "_forward_pre_hooks"})
_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
# The attributes of a module that no forward call reads.
_BOOKKEEPING = frozenset(vars(Module())) - REGISTRIES - _HOOKS - {"training"}
_GRAPH_NOTES = frozenset({"_graph", "meta", "range_constraints", "shape_env"})  # Likewise for FX's generated code.


_ROOT = Place("", "", "")
_DEFINITION = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")


@functools.lru_cache(maxsize=4096)
def _globals_and_imports(code: types.CodeType) -> tuple[set[str], set[str]]:
    instructions = list(dis.get_instructions(code))
    return (
        {each.argval for each in instructions if "GLOBAL" in each.opname or each.opname == "LOAD_NAME"},
        {each.argval for each in instructions if each.opname == "IMPORT_NAME"},
    )


def _imported(name: str, package: str) -> Iterator[object]:
    """The modules that an import statement may stand for, be it absolute or relative."""
    parents = ["", *itertools.accumulate(f"{part}." for part in package.split("."))]
    for candidate in (name.partition(".")[0], *(parent + name for parent in parents)):
        yield sys.modules.get(candidate.rstrip("."))


class Snapshot:
    """What a function and some other objects hold, by identity. It grows as a trace shows which code runs.

    The entries in `variables` are left out, since each call passes their values as it does its arguments.
    """

    def __init__(self, roots: Sequence[object], variables: Sequence[Slot] = (), path: str = "") -> None:
        # The module whose code is called, or whose method is. `path` leads to it from the compiled model.
        owner = getattr(roots[0], "__self__", None) if isinstance(roots[0], types.MethodType) else roots[0]
        self.root, self.path = owner if isinstance(owner, Module) else None, path
        self.nodes: list[Node | TensorNode | CacheNode | AnswerNode | Script] = []
        self.objects: dict[int, object] = {}  # All that was reached, by id.
        self.tensors: list[Tensor] = []  # The plain ones.
        self.modules: dict[int, tuple[Module, str]] = {}  # With their paths, by id.
        self.scripts: dict[int, Script] = {}  # By the id of their modules.
        self.on_script: Callable[[], object] | None = None  # Told of each that is found while a call runs.
        self._variables: dict[tuple[int, Store], list[object]] = {}
        for variable in variables:
            self._variables.setdefault((id(variable.owner), variable.store), []).append(variable.key)
        self._unwatched: dict[str, Place] = {}  # What is too large or too opaque to compare, by name.
        self._skipped: set[int] = set()  # The ids of those.
        self._costs: Counter[tuple[str, str]] = Counter()  # By module and name.
        self._functions: dict[types.CodeType, list[types.FunctionType]] = {}  # Those whose code has not run yet.
        self._namespaces: dict[int, Node] = {}
        self._caches: dict[int, CacheNode] = {}
        self._log_levels: set[tuple[logging.Logger, int]] = set()
        self._settings: set[object] = set()
        self._python_modules: list[types.ModuleType] = []
        self._codes: set[int] = set()
        self._names: set[str] = {"forward"}  # All that the code that ran mentions.
        self._storages: set[int] = set()
        self._queue: deque[tuple[object, Place]] = deque()
        self._queue.append((roots[0], Place(path, path, "")))
        for index, root in enumerate(roots[1:]):
            self._queue.append((root, Place(f"argument{index}", path, "")))
        self._drain()
        self._add_namespace(vars(torch.nn.functional), _ROOT, list(vars(torch.nn.functional)), follow=False)

    def add_code(self, code: types.CodeType, namespace: Contents) -> None:
        """Take in what a function can reach, just before it runs."""
        if id(code) not in self._codes:
            self._codes.add(id(code))
            self.objects[id(code)] = code
            texts = [constant for constant in code.co_consts if isinstance(constant, str)]
            names = {*code.co_names, *code.co_freevars, *texts} - self._names
            self._names |= names
            global_names, imports = _globals_and_imports(code)
            self._add_namespace(namespace, _ROOT, global_names)
            for name in imports:
                self._follow(_imported(name, namespace.get("__package__") or ""), _ROOT)
            for module in self._python_modules:
                self._add_members(module, names)
        for function in self._functions.pop(code, ()):
            self._add_closure(function)
        self._drain()

    def add_cache(self, cache: object) -> None:
        """Take in the results that a `functools.lru_cache` holds, just before it is called."""
        if id(cache) not in self._caches:
            self._caches[id(cache)] = node = CacheNode(cache)
            self.nodes.append(node)
            self._read_cache(node)

    def reread_caches(self) -> bool:
        """Take in their new results, and tell whether there are tensors among them."""
        count = len(self.tensors)
        for node in self._caches.values():
            self._read_cache(node)
        return len(self.tensors) > count

    def _read_cache(self, node: CacheNode) -> None:
        self._follow(node.read(), Place("a cached result", "", ""))
        self._drain()

    def add_backward_hooks(self) -> None:
        """Take in whether modules have backward hooks, which a compiled backward pass would not run."""
        own = [vars(module)[name] for module, _ in self.modules.values() for name in _BACKWARD_HOOKS]
        for hooks in (*own, _global_backward_hooks, _global_backward_pre_hooks):
            if id(hooks) not in self.objects:
                self.objects[id(hooks)] = hooks
                self._add_store(hooks, _store_of(hooks), _ROOT, [*hooks])

    def add_environment(self) -> None:
        self._follow([vars(os.environ)["_data"]], Place("os.environ", "", ""))
        self._drain()

    def add_log_level(self, logger: logging.Logger, level: int) -> None:
        """Take in whether a logger writes at a level, just before it is asked."""
        if (logger, level) not in self._log_levels:
            self._log_levels.add((logger, level))
            self.nodes.append(AnswerNode(lambda: (logger.isEnabledFor(level),), f"the level of the log {logger.name}"))

    def add_setting(self, ask: Callable[[], object]) -> None:
        """Take in one of PyTorch's settings, just before it is read."""
        if ask not in self._settings:
            self._settings.add(ask)
            self.nodes.append(AnswerNode(lambda: (sys.intern(str(ask())),), f"the answer of torch.{ask.__name__}()"))

    def unwatched(self) -> Place | None:
        """Something that the code which ran may have read, and whose changes would go unnoticed."""
        return next((place for name, place in self._unwatched.items() if not name or name in self._names), None)

    def changes(self) -> list[Change]:
        return [change for node in self.nodes for change in node.changes()]

    def reaches(self, slot: Slot) -> bool:
        return id(slot.owner) in self.objects or id(slot.owner) in self._namespaces

    def index_storages(self) -> None:
        """Note which memory the tensors use now, for `aliases`."""
        self._storages = set(map(storage_id, self.tensors))

    def shares_memory(self, tensor: Tensor) -> bool:
        return storage_id(tensor) in self._storages

    def aliases(self, call: Call) -> list[tuple[object, ...]]:
        """Which parts of a call's arguments are part of this state too."""
        found: list[tuple[object, ...]] = [(i, id(o)) for i, o in enumerate(call.objects) if id(o) in self.objects]
        for position, tensor in enumerate(call.inputs):
            if id(tensor) in self.objects:
                found.append((position, id(tensor), "itself"))
            elif storage_id(tensor) in self._storages:
                found.append((position, *placement(tensor), "view"))
        return found

    def restore(self) -> None:
        """Undo every rebinding since the snapshot was taken. The values of tensors stay as they are."""
        for node in self.nodes:
            if isinstance(node, Node) and not node.unchanged():
                node.write(node.contents)
        for script in self.scripts.values():
            script.write(script.values)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Undo the rebindings for a while."""
        changed = [(node, node.read()) for node in self.nodes if isinstance(node, Node) and not node.unchanged()]
        scripts = [(script, script.read()) for script in self.scripts.values()]
        try:
            self.restore()
            yield
        finally:
            for node, contents in changed:
                node.write(contents)
            for script, values in scripts:
                script.write(values)

    def _drain(self) -> None:
        # Breadth first, so that a shared object gets its shortest path and no depth overflows the stack.
        while self._queue:
            value, place = self._queue.popleft()
            nature = layout_of(type(value)).nature
            if nature is Nature.EXACT or nature is Nature.INEXACT:
                continue
            if id(value) in self._skipped:
                self._skip(value, place)
            elif id(value) not in self.objects:
                self.objects[id(value)] = value
                if self._is_affordable(value, place):
                    self._visit(value, place)
                else:
                    self._skip(value, place)

    def _is_affordable(self, value: object, place: Place) -> bool:
        if len(self.objects) > MAX_OBJECTS or stores.is_too_large(value):
            return False
        return isinstance(value, (Module, type)) or not place.name or self._costs[place[1:]] < MAX_COST

    def _skip(self, value: object, place: Place) -> None:
        self._skipped.add(id(value))
        self._unwatched[place.name] = place

    def _follow(self, values: Iterable[object], place: Place) -> None:
        self._queue.extend([(value, place) for value in values])

    def _visit(self, value: Any, place: Place) -> None:
        cls = type(value)
        if cls is tuple:
            self._queue.extend([(item, place.inside(i)) for i, item in enumerate(value) if type(item) is not int])
        elif cls is dict:
            self._add_store(value, stores.ITEMS, place)
        elif issubclass(cls, Module):
            self._visit_module(value, Place(place.path, place.path, place.name))
        elif issubclass(cls, Tensor):
            self._visit_tensor(value, place)
        elif cls is types.FunctionType:
            self._visit_function(value)
        elif issubclass(cls, type):
            self._visit_class(value)
        elif issubclass(cls, types.ModuleType):
            self._python_modules.append(value)
            self._add_members(value, self._names)
        elif (parts := _fixed_parts(value)) is not None:
            self._follow(parts, place)
        elif cls is contextvars.ContextVar:
            self._add_store(value, stores.CONTEXT_VALUE, place)
        elif issubclass(cls, (numpy.ndarray, bytearray)):
            self._add_store(value, stores.BYTES, place)
        else:
            self._visit_instance(value, place)

    def _visit_module(self, module: Module, place: Place) -> None:
        self.modules[id(module)] = (module, place.path)
        if isinstance(module, torch.jit.ScriptModule):
            self._visit_script(module, place)
        else:
            notes = _GRAPH_NOTES if isinstance(module, torch.fx.GraphModule) else frozenset()
            self._visit_instance(module, place, _BOOKKEEPING | _HOOKS | notes)
        # No trace goes past a user's hook, so what one can reach is of no account.
        for hooks in (vars(module)[name] for name in _HOOKS):
            skipped = [key for key, hook in hooks.items() if is_users_hook(hook)]
            self._add_store(hooks, _store_of(hooks), place, skipped)

    def _visit_script(self, module: torch.jit.ScriptModule, place: Place) -> None:
        script = Script(module, place) if isinstance(getattr(module, "forward", None), torch.ScriptMethod) else None
        if script is None or script.is_opaque:
            self._unwatched[""] = place._replace(path=f"the TorchScript module {place.path}".strip())
        if script:
            self.scripts[id(module)] = script
            self.nodes.append(script)
            self._follow(script.tensors, place)
            if self.on_script:
                self.on_script()
            for child in module.modules():
                children: Any = child._modules
                self._add_store(children._python_modules, stores.ITEMS, place, children.keys())

    def _visit_instance(self, value: Any, place: Place, skipped: Container[str] = ()) -> None:
        cls = type(value)
        layout = layout_of(cls)
        for store in layout.stores:
            self._add_store(value, store, place, skipped)
        if issubclass(cls, (tuple, frozenset)):
            self._follow(layout.base.__iter__(value), place)
        elif layout.nature is Nature.OTHER and _hides_state(value):
            self._skip(value, place)
        self._queue.append((cls, place))

    def _visit_tensor(self, tensor: Tensor, place: Place) -> None:
        if not oddity(tensor):
            self.tensors.append(tensor)
            self.nodes.append(TensorNode(tensor, place))
        if vars(tensor):
            self._add_store(tensor, stores.ATTRIBUTES, place)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if is_library_file(code.co_filename) or id(code) in self._codes:
            self._add_closure(function)
        else:
            self._functions.setdefault(code, []).append(function)

    def _add_closure(self, function: types.FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self.objects and name != "__class__":
                self.objects[id(cell)] = cell
                self._add_store(cell, stores.CELL, Place(name, "", name))
        if not is_library_file(function.__code__.co_filename):
            place = Place(function.__name__, "", "")
            self._follow((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()), place)
            self._add_store(function, stores.ATTRIBUTES, place, ("__signature__",))
            # A notebook that reloads a module replaces these inside the functions that already exist.
            definition = functools.partial(_DEFINITION, function)
            self.nodes.append(AnswerNode(definition, function.__qualname__, guard.function_words(function)))

    def _visit_class(self, cls: type) -> None:
        if cls is Module or not (issubclass(cls, Module) or not is_library_class(cls)):
            return
        self._follow(cls.__bases__, _ROOT)
        library = is_library_class(cls)
        skipped = [name for name, member in vars(cls).items() if _is_inert(name, member, library)]
        self._add_store(cls, stores.CLASS_ATTRIBUTES, Place(cls.__name__, "", ""), skipped)

    def _add_store(self, owner: object, store: Store, place: Place, skipped: Container[object] = ()) -> None:
        node = Node(owner, store, place)
        self._add_node(node)
        self._costs[place[1:]] += node.cost()
        named = store is stores.ATTRIBUTES or store is stores.CLASS_ATTRIBUTES
        for key, value in node.contents.items():
            if type(key) is not str and type(key) is not int:
                self._queue.append((key, place))
            elif key in skipped:
                continue
            if value is not None and type(value) not in (int, bool, float, str):
                inner = place if store is stores.CELL else place.inside(key)
                self._queue.append((value, Place(inner.path, inner.module, key) if named else inner))

    def _add_node(self, node: Node) -> None:
        for key in self._variables.get((id(node.owner), node.store), ()):
            node.variables.add(key)
            node.contents.pop(key, None)
        self.nodes.append(node)

    def _add_members(self, module: types.ModuleType, names: Iterable[str]) -> None:
        members = vars(module)
        found = [name for name in names if name in members]
        place = Place(members.get("__name__", ""), "", "")
        library = is_library_name(place.path)
        self._add_namespace(members, place, found if library else names, follow=not library)
        self._follow([members[name] for name in found if isinstance(members[name], types.ModuleType)], _ROOT)

    def _add_namespace(self, members: Contents, place: Place, names: Iterable[str], follow: bool = True) -> None:
        node = self._namespaces.get(id(members))
        if node is None:
            node = self._namespaces[id(members)] = Node(members, stores.ITEMS, place, [])
            self._add_node(node)
        new = {name: members.get(name, MISSING) for name in names if name not in node.contents}
        new = {name: value for name, value in new.items() if name not in node.variables}
        node.names, node.contents = [*node.contents, *new], node.contents | new
        if follow:
            self._queue.extend((value, place.inside(name)._replace(name=name)) for name, value in new.items())


def _store_of(hooks: object) -> Store:
    """Dask turns the ordered dicts of a module that it sends into plain ones."""
    return stores.ITEMS if type(hooks) is dict else stores.ORDERED_ITEMS


def _hides_state(value: object) -> bool:
    """Whether code can read or move the state of a native object without a call, which a trace would notice."""
    native = layout_of(type(value)).base
    if hasattr(native, "__next__") or hasattr(native, "__len__") or package_of(native) == "_ctypes":
        return not callable(value)
    return not (is_library_class(native) or is_library_class(type(value)) or callable(value))


def _is_inert(name: str, member: object, library: bool) -> bool:
    """Whether a class attribute leads to nothing that the model's code could change."""
    if isinstance(member, types.FunctionType):
        return (library or name == "__repr__") and is_library_file(member.__code__.co_filename)
    return library or name.startswith("__") or name == "_abc_impl"


def _fixed_parts(value: Any) -> Sequence[object] | None:
    """What an object holds if it can never be made to hold anything else, or if that is of no account."""
    cls = type(value)
    if cls is types.MethodType:
        return value.__self__, value.__func__
    if cls is types.BuiltinFunctionType:
        return () if isinstance(value.__self__, types.ModuleType) else (value.__self__,)
    if cls is property:
        return value.fget, value.fset
    if cls is staticmethod or cls is classmethod:
        return (value.__func__,)
    if issubclass(cls, functools.partial):
        return value.func, value.args, value.keywords
    if cls is types.MappingProxyType:
        return gc.get_referents(value)
    if cls is weakref.ref:
        return (value(),)
    if package_of(cls) == "ovbridge":
        return (getattr(value, "target", None),)
    inert = (logging.Logger, type(os.environ), torch._ops.OperatorBase, torch._ops.OpOverloadPacket, record_function)
    return () if issubclass(cls, inert) or package_of(cls) == "typing" else None
