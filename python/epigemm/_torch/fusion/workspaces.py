"""A backward runs while the forward's tensors are saved, so a workspace there adds to the peak of a training step.

Stream-K's takes tens of megabytes, which a kernel must earn by more than a tie.
"""

from typing import cast

from torch.fx import Node

from ..._problem import Problem
from . import estimate
from .nodes import Mark, is_marked


def drop_idle_workspace(call: Node, target: str) -> None:
    """Of a call that the pass has put in, unless its options leave the kernel to someone else or to other sizes."""
    declaration = Problem.parse(cast(str, call.args[-1])).declaration
    options = declaration.options
    if not is_marked(call, Mark.DECIDED) or options.allow or options.deny or options.tune or options.dynamic:
        return
    problem, layouts = estimate.question_of(call)
    best = estimate.best_of(problem, layouts, target)
    if not any(candidate.stream_k for candidate in best.candidates):
        return
    plain = Problem.declare(declaration._replace(options=options._replace(deny="_streamk")))
    rival = estimate.best_of(plain, layouts, target)
    if rival.workspace_bytes < best.workspace_bytes and estimate.TIE * rival.microseconds <= best.microseconds:
        call.update_arg(len(call.args) - 1, plain.text)
