"""Assigns each call its context: all about it that is not the value or the size of an input."""

import contextlib
import itertools
import operator
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from ovbridge._report import Fallback
from ovbridge._torch.calls import Call, Spec, Unreplayable
from ovbridge._torch.guard import Guard
from ovbridge._torch.locks import fork_safe_lock
from ovbridge._torch.modes import Modes
from ovbridge._torch.nodes import Change
from ovbridge._torch.snapshot import Snapshot
from ovbridge._torch.stores import Slot
from ovbridge._torch.weights import Weight

MAX_CONTEXTS = 32
MAX_STATES = 4  # For the same arguments.
# With this many contexts that were made in vain, only one miss in RETRY_PERIOD makes another.
MAX_UNUSED = 16
RETRY_PERIOD = 64
MAX_UNSETTLED_TRACES = 8
MAX_SEEDINGS = 4

_folding = fork_safe_lock()  # Else a thread that is late could forget the weights of the next plan.
_numbers = itertools.count(1)
_requires_grad = operator.attrgetter("requires_grad")


class _Flags:
    """Watches whether tensors require gradients."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = list(tensors)
        self.flags = list(map(_requires_grad, self.tensors))

    def unchanged(self) -> bool:
        return list(map(_requires_grad, self.tensors)) == self.flags

    def words(self) -> None:
        return None


class Context:
    """One state of the model, for one spec of its arguments."""

    def __init__(self, key: Spec, modes: Modes, call: Call, snapshot: Snapshot, differentiated: bool | None) -> None:
        """`differentiated`: whether a backward pass has reached a replay. None if the call makes its own."""
        self._differentiated = differentiated
        self.number = next(_numbers)
        self.key, self.modes, self.snapshot = key, modes, snapshot
        self.calls = 0
        self.weights: dict[int, Weight] = {}  # Those that a plan has folded, by id.
        self._flags = _Flags(())
        self.refresh(call)

    def refresh(self, call: Call, asked_about_gradients: Sequence[Tensor] = ()) -> None:
        """Take in what a trace has added to the snapshot."""
        snapshot = self.snapshot
        snapshot.index_storages()
        self.aliases = snapshot.aliases(call)
        asked = {id(tensor): tensor for tensor in (*self._flags.tensors, *asked_about_gradients)}
        self._flags = _Flags(snapshot.tensors if self.modes.grad else asked.values())
        root = snapshot.root
        modules = [root] if root is not None else [module for module, _ in snapshot.modules.values()]
        inputs_need_gradients = any(map(_requires_grad, call.inputs))
        # A model in eval mode has most likely just been called without `no_grad`.
        expected = any(getattr(module, "training", False) for module in modules) if modules else inputs_need_gradients
        possible = self.modes.grad and (inputs_need_gradients or any(self._flags.flags))
        self.trains = possible and self._differentiated is not None and (expected or self._differentiated)
        if possible and (self.trains or self._differentiated is None):
            snapshot.add_backward_hooks()
        self._reset_guard()

    def fold(self, weights: Iterable[Weight]) -> None:
        """Watch the values of weights that a plan has just copied."""
        with _folding:
            new = {id(weight.tensor): weight for weight in weights if id(weight.tensor) not in self.weights}
            if new:
                for weight in new.values():
                    weight.remember()
                self.weights = self.weights | new
                self._reset_guard()

    def forget_weights(self) -> None:
        self.weights = {}
        self._reset_guard()

    def has_same_state(self) -> bool:
        """Whether everything but the values of the weights is as it was."""
        return self._flags.unchanged() and all(node.unchanged() for node in self.snapshot.nodes)

    def _reset_guard(self) -> None:
        flags = [self._flags] if self._flags.tensors else []
        self.guard = Guard([*self.snapshot.nodes, *flags, *self.weights.values()])


class Contexts:
    """The contexts of one function. It learns which parts of the model's state vary from call to call.

    `drop` is told of each context whose traces and plans are no longer valid, and whether its weights have changed.
    """

    def __init__(self, target: object, path: str, drop: Callable[[Context, bool], None], is_step: bool) -> None:
        self._differentiated = None if is_step else False
        self.seedings: set[tuple[int, ...]] = set()  # Outputs that have had gradients without the rest of their stage.
        self._target, self._path, self._drop = target, path, drop
        self.variables: Sequence[Slot] = ()
        self._by_key: OrderedDict[Spec, list[Context]] = OrderedDict()
        self._unused = self._misses = self._unsettled = 0
        self._rebound: Counter[object] = Counter()
        self._changed_by_last_trace: set[object] = set()

    def enter(self, args: Sequence[Any], kwargs: Mapping[str, Any], modes: Modes) -> tuple[Call, Context]:
        """Describe a call and find its context.

        Raises:
            Unreplayable: The arguments cannot be described, or contexts keep being made in vain.
        """
        call = Call(args, kwargs, self.variables)
        call.check_inputs()
        key = (call.spec, modes, *[(type(tensor), tensor.requires_grad) for tensor in call.inputs])
        stale = []
        for context in self._by_key.get(key, ()):
            if not (context.guard.holds() or self._survives_new_weights(context)):
                stale.append(context)
            elif context.snapshot.aliases(call) == context.aliases:
                self._note_use(context)
                return call, context
        self._misses += 1
        if self._unused >= MAX_UNUSED and self._misses % RETRY_PERIOD:
            raise Unreplayable("plain values that keep changing, in its arguments or in the model's attributes")
        if stale and self._learn_from_caller(stale[0]):
            return self.enter(args, kwargs, modes)
        try:
            snapshot = Snapshot([self._target, *call.held], call.variables, self._path)
            context = Context(key, modes, call, snapshot, self._differentiated)
        except Exception as error:
            raise Unreplayable(f"a model with an object that cannot be inspected: {error!r}") from error
        self._unused += 1
        self._put_first(context)
        return call, context

    def learn_from_trace(self, context: Context, changes: Sequence[Change]) -> Fallback | None:
        """Take note of what a traced call changed. Return the problem if no later trace could be replayed either."""
        previous, self._changed_by_last_trace = self._changed_by_last_trace, {c.slot.identity for c in changes}
        self._unsettled = self._unsettled + 1 if changes else 0
        if not changes:
            return None
        self._remove(context)
        self._unused -= context.calls < 2
        variables = []
        for slot, old, new, rebinding in changes:
            again = slot.identity in previous
            if rebinding and _holds_tensors(new) and (again or _holds_tensors(old)):
                variables.append(slot)
            elif again or self._unsettled > MAX_UNSETTLED_TRACES:
                cause = f"every call changes {slot.path or 'the module'}"
                return Fallback("host state", slot.module, cause, "keep that state in a tensor, or outside the model")
        if self._unsettled > MAX_UNSETTLED_TRACES:
            slot = changes[0].slot
            return Fallback("host state", slot.module, f"every call adds to {slot.path}", "keep it outside the model")
        self._add_variables(variables, context.snapshot)
        return None

    def learn_to_train(self, context: Context) -> None:
        """Have calls traced with their backward passes from now on, whatever the model's mode."""
        self._differentiated = True
        self._remove(context)

    def learn_seeding(self, context: Context, seeded: tuple[int, ...]) -> bool:
        """Have calls traced with a pass from these outputs too. False if there are too many such sets."""
        if len(seedings := self.seedings | {seeded}) > MAX_SEEDINGS:
            return False
        self.seedings = seedings
        self._remove(context)
        return True

    def clear(self) -> None:
        for contexts in list(self._by_key.values()):
            for context in contexts:
                self._remove(context)

    def _survives_new_weights(self, context: Context) -> bool:
        if not context.has_same_state():
            return False
        with _folding:
            if context.weights and not context.guard.holds():  # Else another thread has been here first.
                self._drop(context, True)
                context.forget_weights()
        return True

    def _learn_from_caller(self, context: Context) -> bool:
        """Make variables of the entries that the caller keeps rebinding between calls."""
        changes = context.snapshot.changes()
        if len(self._rebound) > 4096:
            self._rebound.clear()
        changes = [change for change in changes if change.rebinding and change.slot.key != "training"]
        self._rebound.update(change.slot.identity for change in changes)
        variables = [change.slot for change in changes if self._rebound[change.slot.identity] >= 3]
        # A state whose tensors or modules were replaced is unlikely to return, and would keep them alive.
        if any(id(change.old) in context.snapshot.objects for change in changes):
            self._remove(context)
        return self._add_variables(variables, context.snapshot)

    def _add_variables(self, slots: Sequence[Slot], snapshot: Snapshot) -> bool:
        if slots:
            self.clear()
            kept = {slot.identity: slot for slot in self.variables if snapshot.reaches(slot)}
            self.variables = tuple((kept | {slot.identity: slot for slot in slots}).values())
        return bool(slots)

    def _note_use(self, context: Context) -> None:
        context.calls += 1
        self._unused -= context.calls == 2
        self._put_first(context)

    def _put_first(self, context: Context) -> None:
        """Other threads may be reading the lists, so they are replaced and never changed."""
        others = [other for other in self._by_key.get(context.key, ()) if other is not context]
        self._by_key[context.key] = [context, *others]
        with contextlib.suppress(KeyError):
            self._by_key.move_to_end(context.key)
        if context.calls == 0:
            for other in others[MAX_STATES - 1 :]:
                self._remove(other)
            while sum(map(len, everything := list(self._by_key.values()))) > MAX_CONTEXTS:
                self._remove(everything[0][-1])

    def _remove(self, context: Context) -> None:
        if others := [other for other in self._by_key.get(context.key, ()) if other is not context]:
            self._by_key[context.key] = others
        else:
            self._by_key.pop(context.key, None)
        self._drop(context, False)


def _holds_tensors(value: object) -> bool:
    try:
        return bool(Call([value], {}).inputs)
    except Unreplayable:
        return False
