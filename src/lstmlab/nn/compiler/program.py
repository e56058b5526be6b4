"""A step and its derivative as matrix products and per-unit arithmetic. Every emitter starts from this."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from lstmlab.nn.compiler.arithmetic import COSTLY, OPERATORS, Node, in_order


class Operand(NamedTuple):
    """What a matrix multiplies: an input, a previous state, or a value computed earlier in the step."""

    node: Node
    tracked: bool  # False if it was detached, so that no gradient returns to it

    @property
    def computed(self) -> bool:
        return self.node.op not in ("input", "state")


@dataclass(eq=False)
class Product:
    """The maps that read the same operands, and so can share one wide matrix product.

    Each map is a leaf labelled with its matrix's name. That matrix stacks the operands' rows; biases are vectors.
    """

    operands: tuple[Operand, ...]
    round: int  # 0 if it reads only inputs and states; otherwise it waits for arithmetic on earlier rounds
    maps: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Program:
    """One step, the same at every size. Every value is [batch, width], except that x has a width of its own.

    Forward, round by round: compute the round's operands, then its products. Last come `outputs` and `new_states`.

    Backward, from the last round down: compute the `gradients` of the round's maps, and multiply them by the transposed
    matrices. For a computed operand that gives its leaf in `d_operands`; for an input or a state it adds to what
    `gradients` holds. A matrix's gradient is its operands, transposed, times its map's gradient.
    """

    inputs: list[Node]
    states: list[Node]
    vectors: list[Node]
    products: list[Product]
    outputs: list[Node]
    new_states: list[Node]
    d_outputs: list[Node]
    d_new_states: list[Node]
    d_operands: dict[Node, Node]
    gradients: dict[Node, Node]  # of every map and state, and of the inputs and vectors that the arithmetic reaches

    @cached_property
    def maps(self) -> list[Node]:
        return [node for product in self.products for node in product.maps]

    @cached_property
    def weights(self) -> list[Node]:
        """The matrices, then the vectors. A matrix that the step applies twice is listed twice."""
        return self.maps + self.vectors

    @cached_property
    def weight_names(self) -> list[str]:
        return [node.label for node in self.weights]

    @cached_property
    def updates(self) -> list[tuple[Node, Node]]:
        """Each new state beside the state that it replaces."""
        return list(zip(self.new_states, self.states, strict=True))

    @cached_property
    def parts(self) -> list[tuple[Product, int, Operand]]:
        """Every operand of every product, with its place among that product's."""
        return [(product, *placed) for product in self.products for placed in enumerate(product.operands)]

    @cached_property
    def rounds(self) -> list[list[Product]]:
        last = max((product.round for product in self.products), default=0)
        return [[product for product in self.products if product.round == index] for index in range(last + 1)]

    @cached_property
    def computed_operands(self) -> list[Node]:
        return list(dict.fromkeys(operand.node for *_, operand in self.parts if operand.computed))

    @cached_property
    def multiplied(self) -> set[Node]:
        """The operands to which a product returns a gradient."""
        return {operand.node for *_, operand in self.parts if operand.tracked}

    @cached_property
    def forward(self) -> list[Node]:
        return in_order([*self.computed_operands, *self.outputs, *self.new_states])

    @cached_property
    def saved(self) -> list[Node]:
        """What the backward pass remembers of each step, beside the states.

        Memory is dearer than arithmetic. So it remembers only what would take a product to compute again, and takes
        that after the first costly function: a gate, and not the sum that went into it.
        """
        candidates, unsettled = {*self.maps, *self.computed_operands}, set(self.maps)
        for node in self.forward:
            if node not in self.new_states and node not in candidates and unsettled.intersection(node.args):
                (candidates if node.op in COSTLY else unsettled).add(node)
        reached = in_order(self.gradients.values(), known=(candidates | set(self.new_states)).__contains__)
        needed = [node for node in reached if node in candidates and node not in self.new_states]
        return list(dict.fromkeys(self.computed_operands + needed))

    @cached_property
    def needs_tape(self) -> bool:
        """False if the backward pass reads no state and no saved value, as for a running sum."""
        read = {*in_order(self.gradients.values()), *(operand.node for *_, operand in self.parts)}
        return not read.isdisjoint([*self.states, *self.saved, *self.new_states])

    def width_of(self, node: Node, inputs: Any, width: Any) -> Any:
        return inputs if node is self.inputs[0] else width

    def weight_shapes(self, inputs: int, width: int) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {node.label: (width,) for node in self.vectors}
        for product in self.products:
            rows = sum(self.width_of(operand.node, inputs, width) for operand in product.operands)
            shapes |= {node.label: (rows, width) for node in product.maps}
        return shapes

    def __str__(self) -> str:
        names: dict[Node, str] = {}
        lines: list[str] = []
        product_of = {node: product for product in self.products for node in product.maps}

        def name(node: Node) -> str:
            if node in names:
                return names[node]
            if node in product_of:
                operands = (name(o.node) + ("" if o.tracked else ".detach()") for o in product_of[node].operands)
                value = f"[{', '.join(operands)}] @ {node.label}"
            elif not node.args:
                return f"s.{node.label}" if node.op == "state" else str(node.label)
            elif node.op in OPERATORS:
                value = f" {OPERATORS[node.op]} ".join(map(name, node.args))
            else:
                value = f"{node.op}({', '.join(map(name, node.args))})"
            names[node] = f"v{len(names)}"
            lines.append(f"{names[node]} = {value}" + ("  # saved" if node in self.saved else ""))
            return names[node]

        lines.append(f"# forward, from {', '.join(map(name, self.inputs + self.states + self.vectors))}")
        for node in self.maps:
            name(node)
        for index, node in enumerate(self.outputs):
            lines.append(f"output{index} = {name(node)}")
        for node, state in self.updates:
            lines.append(f"{state.label} = {name(node)}")
        lines.append("# backward; the products add their share to the gradients of their operands")
        for node, leaf in self.d_operands.items():
            lines.append(f"{name(leaf)} = gradient from the products that read {name(node)}")
        for node, gradient in self.gradients.items():
            lines.append(f"gradient[{name(node)}] = {name(gradient)}")
        return "\n".join(lines)
