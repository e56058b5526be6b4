"""A step and its derivative as matrix products and loops over units. Both emitters start from this."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from lstmlab.nn.compiler.graph import ACROSS_UNITS, COSTLY, OPERATORS, VIEWS, Node, in_order


class Operand(NamedTuple):
    """What a matrix multiplies: an input, a previous state, or a "cat" of values computed earlier in the step."""

    node: Node
    tracked: bool  # False if it was detached, so that no gradient returns to it

    @property
    def computed(self) -> bool:
        return self.node.op == "cat"


@dataclass(eq=False)
class Product:
    """The maps that read the same operands, and so can share one wide matrix product.

    A map is a leaf whose label holds a matrix for each operand. Operands with the same matrix take its rows in turn.
    """

    operands: tuple[Operand, ...]
    transposed: bool  # its one map has matrices [width, operands], as nn.Linear does
    stage: int  # 0 if it reads only inputs and states; otherwise it waits for arithmetic on earlier stages
    maps: list[Node] = field(default_factory=list)

    def sharing(self, node: Node, index: int) -> tuple[list[Node], list[Node]]:
        """The operands that share a map's matrix with operand `index`: those before it, and all of them."""
        shared = [i for i, matrix in enumerate(node.label) if matrix is node.label[index]]
        return [self.operands[i].node for i in shared if i < index], [self.operands[i].node for i in shared]


class Noise(NamedTuple):
    """An input of random numbers, and the method of Tensor that draws them."""

    node: Node
    method: str
    arguments: tuple[float, ...]


class Place(NamedTuple):
    """Where a value lies during a step: in the slot that an area has for `owner`, after the sum of the offsets.

    Forward, the areas are input, vector, tape, next (the tape a step later), map, output and temporary.
    Backward adds d_output, d_next, d_operand, d_map, d_state, d_input and d_vector, where a store adds.
    """

    area: str
    owner: Node | int
    offsets: tuple[int, ...] = ()
    whole: bool = True  # the value fills the slot
    broadcast: bool = False  # one float serves every unit


class Sweep(NamedTuple):
    """One loop over units. It reads nothing that it stores, and an operation across units is stored as it is."""

    width: int
    backwards: bool
    order: list[Node]
    loads: dict[Node, Place]
    stores: list[tuple[Node, Place]]


class Phase(NamedTuple):
    """Sweeps, and then the products that waited for them."""

    sweeps: list[Sweep]
    products: list[Product]


@dataclass(eq=False)
class Program:
    """One step. Its `text` leaves out `sizes` and `constants`, so machine code can serve any values of those.

    Forward, stage by stage: compute the stage's operands, then its products. Last come `outputs` and `new_states`.

    Backward, from the last stage down: compute the `gradients` of the stage's maps, and multiply them by the transposed
    matrices. For a computed operand that gives its leaf in `d_operands`; for an input or a state it adds to what
    `gradients` holds. A matrix's gradient is its operands, transposed, times its map's gradient.
    """

    inputs: list[Node]  # the last are those of `noise`
    noise: list[Noise]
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
        return [*dict.fromkeys(matrix for node in self.maps for matrix in node.label), *self.vectors]

    @cached_property
    def weight_names(self) -> list[str]:
        return [node.label for node in self.weights]

    @cached_property
    def parts(self) -> list[tuple[Product, int, Operand]]:
        """Every operand of every product, with its index among that product's."""
        return [(product, *indexed) for product in self.products for indexed in enumerate(product.operands)]

    @cached_property
    def stages(self) -> list[list[Product]]:
        last = max((product.stage for product in self.products), default=0)
        return [[product for product in self.products if product.stage == index] for index in range(last + 1)]

    @cached_property
    def computed_operands(self) -> list[Node]:
        return list(dict.fromkeys(operand.node for *_, operand in self.parts if operand.computed))

    @cached_property
    def multiplied(self) -> set[Node]:
        """The operands to which a product returns a gradient."""
        return {operand.node for *_, operand in self.parts if operand.tracked}

    @cached_property
    def only_multiplied(self) -> set[Node]:
        """The states whose whole gradient comes from products, as that of an LSTM's h does."""
        return {node for node in self.multiplied.intersection(self.states) if self.gradients[node].is_zero}

    @cached_property
    def arithmetic(self) -> list[Node]:
        return in_order([*self.computed_operands, *self.outputs, *self.new_states, *self.gradients.values()])

    @cached_property
    def saved(self) -> list[Node]:
        """What the tape holds of each step for the backward pass, beside the states.

        Memory is dearer than arithmetic. So it holds only what would take a product to compute again, and takes
        that after the first costly function: a gate, and not the sum that went into it.
        """
        free = {piece for node in (*self.computed_operands, *self.new_states) for piece in node.pieces}
        candidates, unsettled = set(self.maps), set(self.maps) - free
        for node in in_order([*self.computed_operands, *self.outputs, *self.new_states]):
            if node in free or node.op == "cat":
                continue
            if node.op in ACROSS_UNITS or (
                node.op in COSTLY and (node.width == 1 or unsettled.intersection(node.args))
            ):
                candidates.add(node)
            elif unsettled.intersection(node.args):
                unsettled.add(node)
                candidates.update([node] if node.op == "slice" else [])
        reached = in_order(self.gradients.values(), known=(candidates | free).__contains__)
        needed = [node for node in reached if node in candidates and node not in free]
        return self.computed_operands + [node for node in needed if node.op != "slice" or node.args[0] not in needed]

    @cached_property
    def forward(self) -> list[Phase]:
        known = self._given() | {node: Place("map", node) for node in self.maps}
        phases, unsaved = [], self.saved
        for products in self.stages:
            needed = in_order((o.node for p in products for o in p.operands if o.computed), known.__contains__)
            due, unsaved = [node for node in unsaved if node in needed], [n for n in unsaved if n not in needed]
            phases.append(Phase(_sweeps(known, [(node, Place("tape", node)) for node in due]), products))
        wanted = [(node, Place("tape", node)) for node in unsaved] + self._updates()
        wanted += [(node, Place("output", index)) for index, node in enumerate(self.outputs)]
        return [*phases, Phase(_sweeps(known, wanted), [])]

    @cached_property
    def backward(self) -> list[Phase]:
        """A phase's products return gradients to their computed operands. Those to the states follow the last phase."""
        taped = _in_pieces([*self._updates(), *((node, Place("tape", node)) for node in self.saved)])
        known = {node: place for node, place in taped if node.op != "constant"} | self._given()
        known |= {leaf: Place("d_output", index) for index, leaf in enumerate(self.d_outputs)}
        known |= {leaf: Place("d_next", state) for leaf, state in zip(self.d_new_states, self.states, strict=True)}
        known |= {leaf: Place("d_operand", node) for node, leaf in self.d_operands.items()}
        phases = []
        for products in reversed(self.stages):
            leaves = [node for product in products for node in product.maps]
            leaves += [node for node in self.gradients if node.op != "map"] if products is self.stages[0] else []
            wanted = [
                (self.gradients[node], Place(f"d_{node.op}", node))
                for node in leaves
                if node not in self.only_multiplied
            ]
            phases.append(Phase(_sweeps(known, wanted), products))
        return phases

    @cached_property
    def needs_tape(self) -> bool:
        """False if the backward pass reads no state and no saved value, as for a running sum."""
        areas = {place.area for phase in self.backward for sweep in phase.sweeps for place in sweep.loads.values()}
        return bool(areas & {"tape", "next"}) or any(operand.node.op != "input" for *_, operand in self.parts)

    def temporaries(self, backward: bool) -> list[Node]:
        """The values that one sweep leaves for another, and nothing else needs."""
        sweeps = [sweep for phase in (self.backward if backward else self.forward) for sweep in phase.sweeps]
        return [node for sweep in sweeps for node, place in sweep.stores if place.area == "temporary"]

    def size_key(self, node: Node) -> int | str:
        """Equal widths share a key. An input that only products read has its own, so all layers share a kernel."""
        return node.label if node.op == "input" and node not in self._touched else node.width

    @cached_property
    def sizes(self) -> dict[int | str, int]:
        """Every width and every start of a slice, but 0 and 1."""
        nodes = [*self.inputs, *self.states, *self.vectors, *self.maps, *self.arithmetic]
        found = {self.size_key(node): node.width for node in nodes}
        found |= {node.label: node.label for node in nodes if node.op == "slice"}
        return {key: size for key, size in found.items() if key not in (0, 1)}

    @cached_property
    def constants(self) -> list[Node]:
        """The numbers in the step, but 0, 1 and -1, which are worth compiling in."""
        return [node for node in self.arithmetic if node.op == "constant" and node.label not in (0, 1, -1)]

    @cached_property
    def text(self) -> str:
        return "\n".join(_Listing(self).lines())

    def __str__(self) -> str:
        sizes = [f"n{index} = {size}" for index, size in enumerate(self.sizes.values())]
        constants = [f"k{index} = {node.label}" for index, node in enumerate(self.constants)]
        noise = [f"{node.label} = {method}{arguments}" for node, method, arguments in self.noise]
        return "\n".join([*sizes, *constants, *noise, self.text])

    @cached_property
    def _touched(self) -> set[Node]:
        return {*self.arithmetic, *self.gradients}

    def _given(self) -> dict[Node, Place]:
        known = {node: Place(node.op, node) for node in (*self.inputs, *self.vectors)}
        return known | {node: Place("tape", node) for node in self.states}

    def _updates(self) -> list[tuple[Node, Place]]:
        return [(node, Place("next", state)) for node, state in zip(self.new_states, self.states, strict=True)]


class Kernels(Protocol):
    """What an emitter makes of a Program. Tensors are float32, in the Program's order, and of any strides."""

    program: Program

    def source(self) -> str: ...

    def uniform(self, count: int, device: torch.device) -> Tensor:
        """As `torch.rand`."""

    def forward(
        self, inputs: Sequence[Tensor], states: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool, record: bool
    ) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
        """The outputs, the final states and, if `record`, the tape that `backward` needs."""

    def backward(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        reverse: bool,
        tape: Tensor | None,
        d_results: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        """From the gradients of the outputs and final states, those of the inputs, initial states and weights.

        None stands for zeros, or for a gradient that is not `wanted`.
        """


def _in_pieces(stores: Iterable[tuple[Node, Place]]) -> Iterator[tuple[Node, Place]]:
    for node, place in stores:
        for index, piece in enumerate(node.pieces):
            offsets = tuple(before.width for before in node.pieces[:index])
            yield piece, place._replace(offsets=offsets, whole=len(node.pieces) == 1)


def _sweeps(known: dict[Node, Place], wanted: Iterable[tuple[Node, Place]]) -> list[Sweep]:
    """The fewest loops that store the wanted values. What they store is added to `known`."""
    stores = list(_in_pieces(wanted))
    groups, reread = _groups(known, [node for node, _ in stores])
    sweeps = []
    for (_, width, backwards), roots in groups.items():
        own = [(node, place) for node, place in stores if node in roots]
        homes = {node: place for node, place in own if place.area != "d_vector"}
        spilled = {node: Place("temporary", node) for node in roots if node in reread and node not in homes}
        order = in_order(roots, lambda node: node in known or node.op in VIEWS)
        loads = {node: _place_of(node, known) for node in order if node in known or node.op in VIEWS}
        sweeps.append(Sweep(width, backwards, order, loads, [*own, *spilled.items()]))
        known.update({node: place for node, place in (homes | spilled).items() if node.args and node not in known})
    return sweeps


def _groups(known: dict[Node, Place], roots: list[Node]) -> tuple[dict[tuple[int, int, bool], list[Node]], set[Node]]:
    """The values that each loop stores, by its depth, width and direction; and those that a later loop reads."""
    order = in_order(roots, known.__contains__)
    depth = dict.fromkeys(order, 0)
    reread: dict[Node, None] = {}
    for node in order:
        for argument in () if node in known else node.args:
            unfinished = argument.op in ACROSS_UNITS or (node.op in VIEWS and argument.op not in VIEWS)
            if waits := unfinished and argument not in known:
                reread[argument] = None
            depth[node] = max(depth[node], depth[argument] + waits)

    def loop_of(node: Node) -> tuple[int, int, bool]:
        across = node.op in ACROSS_UNITS and node not in known
        return depth[node], (node.args[0] if across else node).width, across and node.op == "reverse_cumsum"

    while True:
        stored = list(dict.fromkeys([*roots, *reread]))
        loops = sorted(dict.fromkeys(map(loop_of, stored)), key=lambda loop: loop[0])  # ties keep their order
        groups = {loop: [node for node in stored if loop_of(node) == loop] for loop in loops}
        done, uses = set(known), Counter[Node]()
        for nodes in groups.values():
            uses.update(set(in_order(nodes, lambda node: node in done or node.op in VIEWS)) - done)  # noqa: B023
            done.update(node for node in nodes if node in reread)
        repeated = [node for node in order if uses[node] > 1 and node.op in COSTLY and node not in reread]
        if not repeated:
            return groups, set(reread)
        reread[repeated[-1]] = None


def _place_of(node: Node, known: dict[Node, Place]) -> Place:
    if node in known:
        return known[node]
    place = _place_of(node.args[0], known)
    if node.op == "broadcast":
        return place._replace(broadcast=True)
    return place._replace(offsets=(*place.offsets, node.label), whole=False)


class _Listing:
    """Writes a Program as text. Two programs with the same text differ only in their sizes and constants."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.sizes = {0: "0", 1: "1"} | {key: f"n{index}" for index, key in enumerate(program.sizes)}
        self.constants = {node: f"k{index}" for index, node in enumerate(program.constants)}
        self.product_of = {node: product for product in program.products for node in product.maps}
        self.names: dict[Node, str] = {}
        self.written: list[str] = []

    def lines(self) -> list[str]:
        program, name, write = self.program, self.name, self.written.append
        given = (f"{name(node)}[{self.width(node)}]" for node in program.inputs + program.states + program.vectors)
        write(f"# forward, from {', '.join(given)}")
        for node in program.maps:
            name(node)
        for index, node in enumerate(program.outputs):
            write(f"output{index} = {name(node)}")
        for node, state in zip(program.new_states, program.states, strict=True):
            write(f"{state.label} = {name(node)}")
        write("# backward; the products add their share to the gradients of their operands")
        for node, leaf in program.d_operands.items():
            write(f"{name(leaf)} = gradient from the products that read {name(node)}")
        for node, gradient in program.gradients.items():
            write(f"gradient[{name(node)}] = {name(gradient)}")
        return self.written

    def width(self, node: Node) -> str:
        return self.sizes[self.program.size_key(node)]

    def name(self, node: Node) -> str:
        if node.op == "constant":
            value = self.constants.get(node, str(node.label))
            return f"full({value}, {self.width(node)})" if node.width else value
        if not node.args and node.op != "map":
            return f"s.{node.label}" if node.op == "state" else node.label
        if node not in self.names:
            value = self.value(node)
            self.names[node] = f"v{len(self.names)}"
            self.written.append(f"{self.names[node]} = {value}" + "  # saved" * (node in self.program.saved))
        return self.names[node]

    def value(self, node: Node) -> str:
        if product := self.product_of.get(node):
            operands = ", ".join(self.name(o.node) + ("" if o.tracked else ".detach()") for o in product.operands)
            matrices = [matrix.label + ".T" * product.transposed for matrix in node.label]
            matrix = matrices[0] if len(set(node.label)) == 1 else f"[{', '.join(matrices)}]"
            return f"[{operands}] @ {matrix}  # {self.width(node)} wide"
        arguments = list(map(self.name, node.args))
        if node.op in OPERATORS:
            return f" {OPERATORS[node.op]} ".join(arguments)
        if node.op == "slice":
            arguments.append(f"start={self.sizes[node.label]}")
        if node.op in (*VIEWS, "cat"):
            arguments.append(f"width={self.width(node)}")
        return f"{node.op}({', '.join(arguments)})"
