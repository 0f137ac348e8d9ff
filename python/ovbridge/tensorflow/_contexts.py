"""The programs of a function, for the calls that differ in nothing but the sizes and values of their tensors."""

from dataclasses import dataclass, field
from typing import Any

from ovbridge.tensorflow._outline import are_alike
from ovbridge.tensorflow._program import Program, Shapes
from ovbridge.tensorflow._results import SetsUp, Untraceable
from ovbridge.tensorflow._targets import Target
from ovbridge.tensorflow._tracing import Run, relaxed

MAX_PROGRAMS = 8
MAX_FAILED_TRACES = 3
UNSTEADY = "two traces of it differ, so it reads some state that changes, such as a clock"


@dataclass
class Context:
    number: int
    target: Target
    lock: Any  # The function's.
    programs: dict[Shapes, Program] = field(default_factory=dict)
    varying: set[str] = field(default_factory=set)  # The ops whose results' sizes have turned out to depend on values.
    generalises: bool = True
    set_ups: int = 0
    failures: int = 0
    problem: str = ""  # Why all further calls run in TensorFlow.

    def program(self, run: Run, shapes: Shapes | None = None) -> Program:
        """The program for the call's own shapes, or for others.

        Raises:
            Untraceable: There is none. Without a message, that is not worth reporting.
        """
        own = shapes is None
        shapes = run.call.shown_shapes if shapes is None else shapes
        with self.lock:
            if shapes in self.programs:
                self.confirm(run, self.programs[shapes])
            if run.own:
                return run.own
            if self.problem:
                raise Untraceable(self.problem)
            if shapes not in self.programs:
                program = self._trace(run, shapes, own)
                if len(self.programs) >= MAX_PROGRAMS:
                    del self.programs[next(iter(self.programs))]
                self.programs[shapes] = program
            return self.programs[shapes]

    def general_program(self, run: Run, dynamic: list[Any]) -> tuple[Program, list[Any]]:
        """A program in which these sizes are unknown, or else in which those of them are that have varied."""
        if not self.generalises or run.effects:
            raise Untraceable("it does something else at other sizes")
        shapes = run.call.shown_shapes
        try:
            return self.program(run, relaxed(shapes, dynamic)), dynamic
        except Untraceable:
            seen = [*self.programs, shapes]
            varied = [size for size in dynamic if len({each[size["input"]][size["dim"]] for each in seen}) > 1]
            if not varied or varied == dynamic:
                raise
        return self.program(run, relaxed(shapes, varied)), varied

    def confirm(self, run: Run, program: Program) -> None:
        """Trace the code again before a program of it serves a second call. If that differs, it is `run.own`.

        So state that nothing watches, such as an iterator, moves once for each call, as it does eagerly.
        """
        with self.lock:
            if program.in_doubt is None or program in run.traced or run.own:
                return
            try:
                again = self.target.trace(run.call, program.in_doubt)
            except Untraceable as refusal:
                self.problem = str(refusal)
                raise
            if are_alike(program, again):
                program.in_doubt = None
            else:
                self.problem = UNSTEADY
                run.own = again

    def _trace(self, run: Run, shapes: Shapes, own: bool) -> Program:
        try:
            program = self.target.trace(run.call, shapes)
        except SetsUp as change:
            self.set_ups += 1
            self.problem = str(change) if self.set_ups > 1 else ""
            raise Untraceable(self.problem) from None
        except Untraceable as refusal:
            # It may be these sizes that are wrong, and then TensorFlow will say so.
            self.failures += own and not self.programs
            self.problem = str(refusal) if self.failures >= MAX_FAILED_TRACES else ""
            raise
        run.traced.append(program)
        return program
