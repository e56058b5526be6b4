"""Divides a step into sweeps, and says where each value lies.

A sweep is some matrix products and then per-unit arithmetic. A product reads whole rows that many threads wrote, so
a barrier follows each sweep. No sweep reads a place that it writes, so none is needed within one.

Every array is a matrix whose rows hold slots of `width` floats. The rows that a step sees are named:
`now` in an array with a row for each step and sequence, `before` and `after` in one that has a step more,
and `top` in a matrix.
"""

from collections.abc import Iterable
from typing import NamedTuple

from lstmlab.nn.compiler.arithmetic import Node
from lstmlab.nn.compiler.program import Product, Program


class Place(NamedTuple):
    array: str
    row: str | None  # None if one row serves every sequence
    slot: int = 0
    slots: int = 1


class Term(NamedTuple):
    """`depth` slots from `left` onwards, times one slot of a matrix."""

    left: Place
    depth: int
    right: Place


class Sum(NamedTuple):
    start: Place | None
    terms: list[Term]


class Sweep(NamedTuple):
    sums: dict[Node, Sum]
    stores: list[tuple[Node, Place]]


class Pass(NamedTuple):
    """One step of a kernel. What a sweep stores is known to the later ones."""

    known: dict[Node, Place]
    sweeps: list[Sweep]


class Slots(dict[Node, int]):
    """The slots of one array, in the order given."""

    def __init__(self, array: str, nodes: Iterable[Node]) -> None:
        super().__init__((node, slot) for slot, node in enumerate(dict.fromkeys(nodes)))
        self.array, self.count = array, len(self)

    def at(self, row: str | None, node: Node) -> Place:
        return Place(self.array, row, self[node], self.count)


class Schedule:
    """Both passes of a Program.

    The `tape` holds the states that a step met and the values that it saved. `gradients` holds those of its maps,
    and the arithmetic's share in those of its states, inputs and vectors. Both also carry sums to a later sweep.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.last = len(program.rounds) - 1
        early_maps = [node for product in program.products if product.round < self.last for node in product.maps]
        self.tape = Slots("tape", [*program.states, *program.saved, *early_maps])
        self.vectors = Slots("vectors", program.vectors)

        map_with = {program.gradients[node]: node for node in program.maps}
        biases = {node: map_with[d] for node in program.vectors if (d := program.gradients.get(node)) in map_with}
        early_sums = [*program.d_new_states, *program.d_operands.values()] if self.last else []
        others = [node for node in program.gradients if node not in biases]
        self.gradients = Slots("gradients", [*program.maps, *others, *early_sums])
        self.gradients.update({bias: self.gradients[node] for bias, node in biases.items()})
        self.unmapped = [node for node in others if node not in program.maps]

    def forward(self) -> Pass:
        program, tape = self.program, self.tape
        sweeps: list[Sweep] = []
        for index, products in enumerate(program.rounds):
            sums = {node: self._map(product, node) for product in products for node in product.maps}
            if index < self.last:
                kept = [*sums, *(node for node in program.computed_operands if self._first_read(node) == index + 1)]
            else:
                stored = {node for sweep in sweeps for node, _ in sweep.stores}
                kept = [node for node in program.saved if node not in stored]
            sweeps.append(Sweep(sums, [(node, tape.at("before", node)) for node in kept]))
        sweeps[-1].stores.extend(self._new_states())
        sweeps[-1].stores.extend((node, Place(f"output{index}", "now")) for index, node in enumerate(program.outputs))
        return Pass(self._given(program.states), sweeps)

    def backward(self) -> Pass:
        """A step begins by finishing the gradients of its new states, with the products of the step after it."""
        program, gradients = self.program, self.gradients
        sweeps = []
        for index, products in reversed(list(enumerate(program.rounds))):
            sums = {
                leaf: Sum(None, self._returns(node, "before"))
                for node, leaf in program.d_operands.items()
                if self._first_read(node) == index + 1
            }
            if index == self.last:
                for node, leaf in zip(program.states, program.d_new_states, strict=True):
                    sums[leaf] = Sum(gradients.at("after", node), self._returns(node, "after"))
            finished = [node for product in products for node in product.maps] + ([] if index else self.unmapped)
            stores = [(program.gradients[node], gradients.at("before", node)) for node in finished]
            sweeps.append(Sweep(sums, stores + [(leaf, gradients.at("before", leaf)) for leaf in sums if index]))
        known = dict(self._new_states()) | self._given(program.states + program.saved)
        known |= {leaf: Place(f"d_output{index}", "now") for index, leaf in enumerate(program.d_outputs)}
        return Pass(known, sweeps)

    def projection(self, product: Product) -> str:
        """The array with the share of the inputs in a product, for all steps."""
        return f"projection{self.program.products.index(product)}"

    def matrix(self, product: Product, place: int) -> str:
        """The array with one operand's rows of a product's matrices, side by side; transposed for the way back."""
        return f"matrix{self.program.products.index(product)}_{place}"

    def _given(self, taped: list[Node]) -> dict[Node, Place]:
        known = {node: self.tape.at("before", node) for node in taped}
        known |= {node: self.vectors.at(None, node) for node in self.program.vectors}
        return known | {node: Place(node.label, "now") for node in self.program.inputs}

    def _new_states(self) -> list[tuple[Node, Place]]:
        return [(node, self.tape.at("after", state)) for node, state in self.program.updates]

    def _first_read(self, node: Node) -> int:
        return min(product.round for product, _, operand in self.program.parts if operand.node is node)

    def _map(self, product: Product, node: Node) -> Sum:
        column = product.maps.index(node), len(product.maps)
        terms = [
            Term(self.tape.at("before", operand.node), 1, Place(self.matrix(product, place), "top", *column))
            for place, operand in enumerate(product.operands)
            if operand.node.op != "input"
        ]
        projected = len(terms) < len(product.operands)
        return Sum(Place(self.projection(product), "now", *column) if projected else None, terms)

    def _returns(self, node: Node, row: str) -> list[Term]:
        """What the products send back to an operand."""
        return [
            Term(self.gradients.at(row, product.maps[0]), len(product.maps), Place(self.matrix(product, place), "top"))
            for product, place, operand in self.program.parts
            if operand.node is node and operand.tracked
        ]
